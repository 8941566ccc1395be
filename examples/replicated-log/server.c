/* One server of the log. It prints the index and the value of each entry as that is committed. */
#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "raft.h"

#define TICK_MILLISECONDS 10

int main(int argc, char **argv)
{
    char **hosts = argv + 1, name[HOST_NAME_MAX + 1] = "";
    int count = argc - 1, own = 0;
    gethostname(name, HOST_NAME_MAX);
    while (own < count && strcmp(hosts[own], name) != 0)
        own++;
    if (count < 2 || count > MOST_SERVERS || own == count)
        errx(2, "give the names of 2 to %d hosts, with this one among them", MOST_SERVERS);

    static link_id peers[MOST_SERVERS];
    setlinebuf(stdout);
    links_start();
    links_listen();
    raft_start(own, count, peers);
    for (;;) {
        for (int place = 0; place < count; place++)
            if (place != own)
                link_keep(&peers[place], hosts[place]);
        links_serve(TICK_MILLISECONDS, raft_handle);
        raft_tick();
    }
}
