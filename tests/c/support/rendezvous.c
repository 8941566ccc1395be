#include "rendezvous.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "check.h"

static void turn_on(int fd, int level, int option)
{
    int on = 1;
    CHECK_EQ(setsockopt(fd, level, option, &on, sizeof on), 0);
}

int accept_peer(int port)
{
    struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(port) };
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    turn_on(listener, SOL_SOCKET, SO_REUSEADDR);
    CHECK_EQ(bind(listener, (struct sockaddr *)&any, sizeof any), 0);
    CHECK_EQ(listen(listener, 1), 0);
    int peer = accept(listener, NULL, NULL);
    CHECK(peer >= 0);
    close(listener);
    turn_on(peer, IPPROTO_TCP, TCP_NODELAY);
    return peer;
}

int connect_to_peer(const char *ipv4_address, int port)
{
    struct sockaddr_in server = { .sin_family = AF_INET, .sin_port = htons(port) };
    CHECK_EQ(inet_pton(AF_INET, ipv4_address, &server.sin_addr), 1);
    int peer = socket(AF_INET, SOCK_STREAM, 0);
    CHECK_EQ(connect(peer, (struct sockaddr *)&server, sizeof server), 0);
    turn_on(peer, IPPROTO_TCP, TCP_NODELAY);
    return peer;
}

/* EINTR is not retried: the device must not interrupt a program's own system calls. */
void swap_with_peer(int peer, const void *ours, void *theirs, size_t length)
{
    CHECK_EQ(send(peer, ours, length, MSG_NOSIGNAL), length);
    if (recv(peer, theirs, length, MSG_WAITALL) != (ssize_t)length)
        FAIL("the peer has gone");
}

void meet_peer(int peer)
{
    char ours = 0, theirs;
    swap_with_peer(peer, &ours, &theirs, 1);
}
