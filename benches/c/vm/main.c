/* The kernel's own way into another process's memory. It prints a name and a number. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "number.h"
#include "timings.h"

#define WARM_UP_SECONDS 0.05

/* The processes are forks, so the buffers have the same addresses in both. */
static unsigned char *ours, *exposed;
static size_t message;

static void pin(int cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    CHECK_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

/* Each process needs pages of its own, where a fork would share them. */
static void touch_buffers(void)
{
    memset(ours, 0xa5, message);
    memset(exposed, 0, message);
}

static void copy(pid_t peer, bool reads)
{
    struct iovec local = { ours, message }, remote = { exposed, message };
    CHECK_EQ((reads ? process_vm_readv : process_vm_writev)(peer, &local, 1, &remote, 1, 0), message);
}

static void write_turn(pid_t peer, unsigned char turn)
{
    ours[message - 1] = turn;
    copy(peer, false);
}

/* As in ib_write_lat, the last byte shows that a message has come. */
static void await_turn(unsigned char turn)
{
    while (((volatile unsigned char *)exposed)[message - 1] != turn) {
    }
}

/* Returns once the server's buffers are ready. */
static pid_t start_server(int cpu, bool echoes)
{
    int ready[2];
    CHECK_EQ(pipe(ready), 0);
    pid_t client = getpid(), server = fork();
    CHECK(server >= 0);
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pin(cpu);
        touch_buffers();
        CHECK_EQ(write(ready[1], "", 1), 1);
        if (!echoes)
            pause();
        for (unsigned char turn = 1;; turn++) {
            await_turn(turn);
            write_turn(client, turn);
        }
    }
    /* Yama lets a child write to its parent only by invitation. Without Yama, the call fails. */
    prctl(PR_SET_PTRACER, server);
    close(ready[1]);
    CHECK_EQ(read(ready[0], &(char){ 0 }, 1), 1);
    close(ready[0]);
    return server;
}

static void ping(pid_t server, double seconds)
{
    struct timings timings = start_timings(seconds);
    for (unsigned char turn = 1; wants_more(&timings); turn++) {
        write_turn(server, turn);
        await_turn(turn);
        end_step(&timings);
    }
    printf("microseconds %.4f\n", median_microseconds(&timings) / 2);
}

static double bytes_per_second(pid_t server, bool reads, double seconds)
{
    double start = seconds_now(), elapsed;
    size_t bytes = 0;
    for (; (elapsed = seconds_now() - start) < seconds; bytes += message)
        copy(server, reads);
    return bytes / elapsed;
}

static void stream(pid_t server, bool reads, double seconds)
{
    bytes_per_second(server, reads, WARM_UP_SECONDS);
    puts("copying");
    printf("bytes_per_second %.0f\n", bytes_per_second(server, reads, seconds));
}

int main(int argc, char **argv)
{
    const char *work = argc == 6 ? argv[1] : "";
    bool echoes = strcmp(work, "ping-pong") == 0, reads = strcmp(work, "read") == 0;
    if (!echoes && !reads && strcmp(work, "write") != 0) {
        fputs("usage: process-vm ping-pong|write|read MESSAGE SECONDS SERVER_CPU CLIENT_CPU\n", stderr);
        return 2;
    }
    setlinebuf(stdout);
    message = number(argv[2]);
    uint32_t seconds = number(argv[3]);
    CHECK(message && seconds);
    CHECK_EQ(posix_memalign((void **)&ours, getpagesize(), message), 0);
    CHECK_EQ(posix_memalign((void **)&exposed, getpagesize(), message), 0);

    pin(number(argv[5]));
    pid_t server = start_server(number(argv[4]), echoes);
    touch_buffers();
    if (echoes)
        ping(server, seconds);
    else
        stream(server, reads, seconds);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    return 0;
}
