#include "neighbour.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rendezvous.h"

static _Noreturn void be_neighbour(struct settings settings, void *memory, int access, life *live,
                                   int line)
{
    CHECK_EQ(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
    struct endpoint endpoint = open_endpoint(settings);
    struct ibv_mr *target = ibv_reg_mr(endpoint.pd, memory, REGION_BYTES, access), unused;
    CHECK(target);
    swap_with_peer(line, target, &unused, sizeof unused);
    connect_through(&endpoint, line);
    if (live)
        live(&endpoint, target, line);
    for (;;)
        pause();
}

struct neighbour start_neighbour(struct settings settings, int target_access, life *live)
{
    void *memory = mmap(NULL, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    memset(memory, GUARD, REGION_BYTES);
    int ends[2];
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    struct neighbour neighbour = { .process = fork(), .line = ends[0] };
    CHECK(neighbour.process >= 0);
    if (neighbour.process == 0)
        be_neighbour(settings, memory, target_access, live, ends[1]);
    close(ends[1]);

    struct pair *pair = &neighbour.pair;
    pair->requester = open_endpoint(settings);
    pair->source = new_region(pair->requester.pd, FULL_ACCESS);
    fill_pattern(pair->source->addr, REGION_BYTES, 1);
    CHECK((pair->target = malloc(sizeof *pair->target)));
    swap_with_peer(neighbour.line, pair->source, pair->target, sizeof *pair->target);
    connect_through(&pair->requester, neighbour.line);
    return neighbour;
}

void stop_neighbour(const struct neighbour *neighbour)
{
    int status;
    CHECK_EQ(kill(neighbour->process, SIGSTOP), 0);
    CHECK_EQ(waitpid(neighbour->process, &status, WUNTRACED), neighbour->process);
    CHECK(WIFSTOPPED(status));
}

void resume_neighbour(const struct neighbour *neighbour)
{
    CHECK_EQ(kill(neighbour->process, SIGCONT), 0);
}
