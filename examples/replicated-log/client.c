/* Appends 1, 2, 3 and so on to the log until it is stopped. For each entry that a leader
 * acknowledges, it prints the index, the value and that leader's host. */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "raft.h"

#define PATIENCE_MILLISECONDS 300
/* This keeps the log short. */
#define PAUSE_MICROSECONDS 2000

static link_id links[MOST_SERVERS];
static char **hosts;
static int asked;
static uint32_t value = 1;
static enum { WAITING, REFUSED, COMMITTED } outcome;

static void take_answer(link_id from, const struct message *answer)
{
    if (from != links[asked] || outcome != WAITING)
        return;
    if (!answer->is_granted) {
        outcome = REFUSED;
    } else if (answer->entries[0].value == value) {
        printf("%u %u %s\n", answer->index, value++, hosts[asked]);
        outcome = COMMITTED;
    }
}

static void propose(void)
{
    struct message proposal = { .kind = PROPOSE, .count = 1, .entries = { { .value = value } } };
    int64_t give_up = milliseconds() + PATIENCE_MILLISECONDS;
    outcome = WAITING;
    for (bool is_sent = false; outcome == WAITING && milliseconds() < give_up;) {
        link_keep(&links[asked], hosts[asked]);
        is_sent = is_sent || link_send(links[asked], &proposal);
        links_serve(PATIENCE_MILLISECONDS / 10, take_answer);
    }
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc - 1 > MOST_SERVERS)
        errx(2, "give the names of up to %d servers", MOST_SERVERS);
    hosts = argv + 1;
    setlinebuf(stdout);
    links_start();
    for (;;) {
        propose();
        if (outcome != COMMITTED)
            asked = (asked + 1) % (argc - 1);
        usleep(PAUSE_MICROSECONDS);
    }
}
