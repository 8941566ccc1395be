/* The median time of a step that is repeated for a while. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct timings {
    double start, end, last;
    double *seconds;
    size_t count;
};

/* Steps count after a warm-up, for this long. */
struct timings start_timings(double seconds);

/* Like perftest, this takes the time from the end of one step to the end of the next. */
void end_step(struct timings *timings);

/* Leaves the time since the last step out of the next one. */
void skip_pause(struct timings *timings);

bool wants_more(const struct timings *timings);

/* Also frees the samples. */
double median_microseconds(struct timings *timings);
