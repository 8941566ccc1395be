/* A server and a client that sleep in epoll, as key-value stores do. The client prints its rate. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

#include "check.h"
#include "number.h"
#include "rendezvous.h"
#include "transport.h"

#define DEFAULT_PORT 18515
#define WARM_UP_SECONDS 0.1
#define MOST_CONNECTIONS 1024

static const struct transport *transport;
static struct connection connections[MOST_CONNECTIONS];
static struct epoll_event events[MOST_CONNECTIONS];
static uint32_t count;
static int poller;

static void watch(int fd, struct connection *connection)
{
    struct epoll_event event = { .events = EPOLLIN, .data.ptr = connection };
    CHECK_EQ(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), 0);
}

/* A timeout would start a timer for each sleep, so a peer's exit shows on the rendezvous instead. */
static int await_events(void)
{
    int ready = epoll_wait(poller, events, COUNT(events), -1);
    /* A tracer that attaches interrupts the wait. */
    CHECK(ready > 0 || errno == EINTR);
    return ready;
}

static void serve(struct sockaddr_in address, int port)
{
    transport->listen(address);
    int client = accept_peer(port);
    watch(client, NULL);
    for (uint32_t i = 0; i < count; i++) {
        transport->accept(&connections[i]);
        watch(connections[i].fd, &connections[i]);
    }
    meet_peer(client);
    for (;;) {
        for (int i = 0, ready = await_events(); i < ready; i++) {
            struct connection *connection = events[i].data.ptr;
            if (!connection) {
                meet_peer(client);
                return;
            }
            if (transport->receive(connection))
                transport->send(connection);
        }
    }
}

/* Sleeps once, and returns how many replies it took. */
static uint32_t take_replies(bool asks_again)
{
    uint32_t replies = 0;
    for (int i = 0, ready = await_events(); i < ready; i++) {
        struct connection *connection = events[i].data.ptr;
        if (!connection)
            FAIL("the server has gone");
        if (!transport->receive(connection))
            continue;
        replies++;
        if (asks_again)
            transport->send(connection);
    }
    return replies;
}

static double requests_per_second(double seconds)
{
    double start = seconds_now(), elapsed;
    uint64_t replies = 0;
    while ((elapsed = seconds_now() - start) < seconds)
        replies += take_replies(true);
    return replies / elapsed;
}

static void call(struct sockaddr_in address, int server, double seconds)
{
    watch(server, NULL);
    for (uint32_t i = 0; i < count; i++) {
        transport->connect(&connections[i], address);
        watch(connections[i].fd, &connections[i]);
    }
    meet_peer(server);
    for (uint32_t i = 0; i < count; i++)
        transport->send(&connections[i]);
    requests_per_second(WARM_UP_SECONDS);
    puts("calling");
    double rate = requests_per_second(seconds);
    /* Every request must get its reply, so that a stalled connection cannot hide among the rest. */
    for (uint32_t replies = 0; replies < count;)
        replies += take_replies(false);
    printf("requests_per_second %.0f\n", rate);
    meet_peer(server);
}

static int usage(void)
{
    fputs("usage: event-loop tcp|rdma serve|call SERVER_ADDRESS CONNECTIONS [SECONDS [PORT]]\n"
          "Start the server first. The two meet on PORT, and requests go to the next port.\n",
          stderr);
    return 2;
}

int main(int argc, char **argv)
{
    if (argc < 5 || argc > 7)
        return usage();
    transport = strcmp(argv[1], "rdma") == 0 ? &rdma_transport : &tcp_transport;
    bool serves = strcmp(argv[2], "serve") == 0;
    if (strcmp(argv[1], transport->name) != 0 || (!serves && strcmp(argv[2], "call") != 0))
        return usage();
    count = number(argv[4]);
    uint32_t seconds = argc > 5 ? number(argv[5]) : 1, port = argc > 6 ? number(argv[6]) : DEFAULT_PORT;
    CHECK(count && count <= MOST_CONNECTIONS && seconds && port < UINT16_MAX);
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port + 1) };
    CHECK_EQ(inet_pton(AF_INET, argv[3], &address.sin_addr), 1);

    setlinebuf(stdout);
    poller = epoll_create1(0);
    if (serves)
        serve(address, port);
    else
        call(address, connect_to_peer(argv[3], port), seconds);
    return 0;
}
