/* A NETLINK_RDMA socket, used with no library. */
#include <linux/netlink.h>
#include <poll.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>

#include "calls.h"

#define COMMAND(name) RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_##name)

static union {
    struct nlmsghdr header;
    char bytes[4096];
} reply;

static int open_socket(void)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_RDMA);
    CHECK(fd >= 0);
    return fd;
}

static void ask(int fd, int type, int flags, unsigned sequence)
{
    struct nlmsghdr request = { sizeof request, type, NLM_F_REQUEST | flags, sequence, 0 };
    CHECK_EQ(write(fd, &request, sizeof request), sizeof request);
}

static bool has_reply(int fd)
{
    return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) == 1;
}

CASE(netlink_socket_is_readable_until_its_replies_are_taken)
{
    int fd = open_socket();
    CHECK(!has_reply(fd));
    CHECK_FAILS(recv(fd, &reply, sizeof reply, 0), EAGAIN);
    for (unsigned sequence = 1; sequence <= 2; sequence++)
        ask(fd, COMMAND(GET), NLM_F_DUMP, sequence);
    struct sockaddr_nl own = { 0 };
    CHECK_EQ(getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof own }), 0);
    for (unsigned sequence = 1; sequence <= 2; sequence++) {
        CHECK(read(fd, &reply, sizeof reply) > 0);
        CHECK(memmem(&reply, reply.header.nlmsg_len, "rxe-rs", sizeof "rxe-rs"));
        while (reply.header.nlmsg_type != NLMSG_DONE) {
            CHECK(has_reply(fd));
            CHECK(recv(fd, &reply, sizeof reply, 0) > 0);
            CHECK_EQ(reply.header.nlmsg_seq, sequence);
            CHECK_EQ(reply.header.nlmsg_pid, own.nl_pid);
        }
    }
    CHECK(!has_reply(fd));
}

CASE(netlink_reply_can_be_peeked_at_and_cut_short)
{
    int fd = open_socket();
    ask(fd, COMMAND(GET), NLM_F_DUMP, 1);
    ssize_t length = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
    struct sockaddr_nl sender = { .nl_pid = 1 };
    struct iovec parts[] = { { reply.bytes, 3 }, { reply.bytes + 3, NLMSG_HDRLEN - 3 } };
    struct msghdr message = { &sender, sizeof sender, parts, COUNT(parts), NULL, 0, 0 };
    CHECK_EQ(recvmsg(fd, &message, 0), NLMSG_HDRLEN);
    CHECK_EQ(message.msg_flags, MSG_TRUNC);
    CHECK_EQ(reply.header.nlmsg_len, length);
    CHECK(sender.nl_family == AF_NETLINK && sender.nl_pid == 0);
}

CASE(netlink_refuses_what_it_cannot_do_and_ignores_nonsense)
{
    int fd = open_socket();
    struct nlmsghdr too_long = { 4096, COMMAND(GET), NLM_F_REQUEST | NLM_F_DUMP, 1, 0 };
    CHECK_EQ(send(fd, &too_long, sizeof too_long, 0), sizeof too_long);
    CHECK_EQ(send(fd, "x", 1, 0), 1);
    CHECK(!has_reply(fd));
    ask(fd, COMMAND(DELLINK), NLM_F_ACK, 7);
    CHECK(recvfrom(fd, &reply, sizeof reply, 0, NULL, NULL) > 0);
    const struct nlmsgerr *error = NLMSG_DATA(&reply.header);
    CHECK(reply.header.nlmsg_type == NLMSG_ERROR && error->error < 0);
    CHECK_EQ(error->msg.nlmsg_seq, 7);
}
