/* RC writes in the shapes that perftest lacks. It prints figures as lines of a name and a number. */
#include <stdio.h>
#include <string.h>

#include "check.h"
#include "load.h"
#include "number.h"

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
