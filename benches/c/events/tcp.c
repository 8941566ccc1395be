/* Plain sockets, with one system call for each send and each receive. */
#include <netinet/tcp.h>
#include <string.h>

#include "check.h"
#include "transport.h"

static int listener;

/* An accepted socket inherits these options from the listener. */
static int open_socket(void)
{
    int on = 1, fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK_EQ(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
    CHECK_EQ(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), 0);
    /* The machine's default may be BBR, whose pacing only slows a link that loses nothing. */
    CHECK_EQ(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno")), 0);
    return fd;
}

static void start_listening(struct sockaddr_in address)
{
    listener = open_socket();
    CHECK_EQ(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    CHECK_EQ(listen(listener, SOMAXCONN), 0);
}

static void accept_one(struct connection *connection)
{
    connection->fd = accept(listener, NULL, NULL);
    CHECK(connection->fd >= 0);
}

static void connect_one(struct connection *connection, struct sockaddr_in address)
{
    connection->fd = open_socket();
    CHECK_EQ(connect(connection->fd, (struct sockaddr *)&address, sizeof address), 0);
}

static void send_one(struct connection *connection)
{
    CHECK_EQ(send(connection->fd, connection->outgoing, MESSAGE_BYTES, MSG_NOSIGNAL), MESSAGE_BYTES);
}

static bool receive_one(struct connection *connection)
{
    CHECK_EQ(recv(connection->fd, connection->incoming, MESSAGE_BYTES, MSG_WAITALL), MESSAGE_BYTES);
    return true;
}

const struct transport tcp_transport = {
    "tcp", start_listening, accept_one, connect_one, send_one, receive_one,
};
