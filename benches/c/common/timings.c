#include "timings.h"

#include <stdlib.h>

#include "check.h"

#define WARM_UP_SECONDS 0.1
#define MOST_STEPS (1 << 22)

struct timings start_timings(double seconds)
{
    struct timings timings = { .seconds = calloc(MOST_STEPS, sizeof(double)) };
    CHECK(timings.seconds);
    timings.last = seconds_now();
    timings.start = timings.last + WARM_UP_SECONDS;
    timings.end = timings.start + seconds;
    return timings;
}

void end_step(struct timings *timings)
{
    double now = seconds_now();
    if (now >= timings->start && timings->count < MOST_STEPS)
        timings->seconds[timings->count++] = now - timings->last;
    timings->last = now;
}

void skip_pause(struct timings *timings)
{
    timings->last = seconds_now();
}

bool wants_more(const struct timings *timings)
{
    return timings->last < timings->end && timings->count < MOST_STEPS;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median_microseconds(struct timings *timings)
{
    CHECK(timings->count);
    qsort(timings->seconds, timings->count, sizeof(double), compare);
    double median = timings->seconds[timings->count / 2];
    free(timings->seconds);
    return median * 1e6;
}
