/* As another user, takes the first slot's name and greets the second's holder. Any answer fails it. */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "check.h"

enum { HELLO = 1, STATUS = 9 };

static int at_slot(int slot, int (*call)(int, __CONST_SOCKADDR_ARG, socklen_t))
{
    struct sockaddr_un name = { .sun_family = AF_UNIX };
    int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "rxe-rs/4791/%d", slot);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (call(fd, (struct sockaddr *)&name, offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0)
        return fd;
    close(fd);
    return -1;
}

static void expect_silence(int fd, const char *whose)
{
    char answer[64];
    send(fd, (char[]){ HELLO, 1, 0, 1 }, 4, MSG_NOSIGNAL);
    send(fd, (char[]){ STATUS, 1, 0, 1 }, 4, MSG_NOSIGNAL);
    CHECK(recv(fd, answer, sizeof answer, 0) <= 0);
    printf("%s call was closed\n", whose);
    close(fd);
}

int main(void)
{
    setlinebuf(stdout);
    struct pollfd listener = { .fd = at_slot(1, bind), .events = POLLIN };
    CHECK_EQ(listen(listener.fd, 16), 0);
    puts("listening");
    while (poll(&listener, 1, -1) == 1) {
        expect_silence(accept(listener.fd, NULL, NULL), "their");
        int fd = at_slot(2, connect);
        if (fd >= 0)
            expect_silence(fd, "our");
    }
    return 1;
}
