/* Runs every opcode between two processes and checks every byte, guard bytes included. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plan.h"
#include "rendezvous.h"

static const char usage[] =
    "usage: verify [OPTIONS] [SERVER]\n"
    "Without SERVER it waits and responds. Only -d and -g may differ between the sides.\n"
    "  -d DEVICE      -g GID_INDEX   -p TCP_PORT    -c rc|uc|ud\n"
    "  -m PATH_MTU    -P FIRST_PSN   -u ACK_TIMEOUT\n"
    "  -l BYTES       length of the large message\n"
    "  -b COUNT       bursts of mixed requests\n"
    "  -s             receive through an SRQ\n"
    "  -i             register memory under an iova\n";

struct options {
    struct settings settings;
    int tcp_port;
    uint64_t iova;
    const char *server;
};

static enum ibv_qp_type parse_type(const char *name)
{
    CHECK(name);
    if (strcmp(name, "uc") == 0)
        return IBV_QPT_UC;
    if (strcmp(name, "ud") == 0)
        return IBV_QPT_UD;
    CHECK_EQ(strcmp(name, "rc"), 0);
    return IBV_QPT_RC;
}

static struct options parse_options(int argc, char **argv, struct plan *plan)
{
    struct options options = { .settings = defaults, .tcp_port = 18515 };
    struct settings *settings = &options.settings;
    for (int option; (option = getopt(argc, argv, "d:g:p:c:m:P:u:l:b:si")) != -1;) {
        unsigned long number = optarg ? strtoul(optarg, NULL, 0) : 0;
        switch (option) {
        case 'd': settings->device = optarg; break;
        case 'g': settings->gid_index = number; break;
        case 'p': options.tcp_port = number; break;
        case 'c': settings->type = parse_type(optarg); break;
        case 'm': settings->mtu = number; break;
        case 'P': settings->first_psn = number; break;
        case 'u': settings->timeout = number; break;
        case 'l': plan->large_length = number; break;
        case 'b': plan->bursts = number; break;
        case 's': settings->use_srq = true; break;
        case 'i': options.iova = 0x7700000000; break;
        default: fputs(usage, stderr); exit(2);
        }
    }
    options.server = argv[optind];
    settings->depth = MAX_BATCH;
    settings->sges = MAX_SGES;
    settings->inline_bytes = MAX_INLINE;
    return options;
}

int main(int argc, char **argv)
{
    struct side side;
    /* The default is just more than one UDP segmentation batch can hold. */
    struct plan plan = { .side = &side, .large_length = 65536 + 3, .bursts = 2 };
    struct options options = parse_options(argc, argv, &plan);
    plan.run_batch = options.server ? request_batch : respond_to_batch;

    side.endpoint = open_endpoint(options.settings);
    side.arena = open_arena(side.endpoint.pd, arena_capacity(&plan), options.iova);
    side.peer = options.server ? connect_to_peer(options.server, options.tcp_port)
                               : accept_peer(options.tcp_port);
    connect_through(&side.endpoint, side.peer);
    run_plan(&plan);

    describe_step("closing");
    meet_peer(side.peer);
    struct ibv_wc extra;
    CHECK_EQ(ibv_poll_cq(side.endpoint.send_cq, 1, &extra), 0);
    CHECK_EQ(ibv_poll_cq(side.endpoint.recv_cq, 1, &extra), 0);
    close_arena(&side.arena);
    close_endpoint(&side.endpoint);
    printf("verified %u transfers\n", plan.transfers);
    return 0;
}
