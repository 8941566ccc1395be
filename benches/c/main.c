/* RC writes in the shapes that perftest lacks. It prints figures as lines of a name and a number. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "load.h"

static uint32_t number(const char *text)
{
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    if (end == text || *end || value > UINT32_MAX)
        FAIL("%s is not a number", text);
    return value;
}

int main(int argc, char **argv)
{
    if (argc != 8) {
        fputs("usage: verbs-load MESSAGE DEPTH SECONDS WRITERS IDLE_QPS PORT "
              "receive|threads|RECEIVER_ADDRESS\n",
              stderr);
        return 2;
    }
    struct load load = {
        .message = number(argv[1]),
        .depth = number(argv[2]),
        .seconds = number(argv[3]),
        .writers = number(argv[4]),
        .idle_qps = number(argv[5]),
        .port = number(argv[6]),
    };
    CHECK(load.message && load.depth && load.seconds && load.writers);
    setlinebuf(stdout);
    if (strcmp(argv[7], "receive") == 0) {
        run_receiver(&load);
    } else if (strcmp(argv[7], "threads") == 0) {
        run_threads(&load);
    } else {
        load.shares_cpu = load.writers > 1;
        run_sender(&load, argv[7]);
    }
    return 0;
}
