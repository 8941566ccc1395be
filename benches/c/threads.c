/* Threads of one context, each with its own CPU, CQ and pair of QPs. */
#include <pthread.h>
#include <stdio.h>

#include "memory.h"
#include "writer.h"

struct worker {
    pthread_t thread;
    const struct load *load;
    struct station station;
    struct ibv_qp *qp;
    double start;
    int cpu;
};

static void *work(void *argument)
{
    const struct worker *worker = argument;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(worker->cpu, &cpus);
    CHECK_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
    struct target target = target_in(&worker->station, worker->load->message);
    printf("writes_per_second %.1f\n",
           writes_per_second(&worker->station, worker->qp, target, worker->load, worker->start));
    return NULL;
}

static int next_allowed_cpu(int cpu)
{
    cpu_set_t allowed;
    CHECK_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    do
        cpu = (cpu + 1) % CPU_SETSIZE;
    while (!CPU_ISSET(cpu, &allowed));
    return cpu;
}

void run_threads(const struct load *load)
{
    struct ibv_context *context = open_device(defaults.device);
    struct worker *workers = allocate_resident(load->writers * sizeof *workers);
    size_t length = 2 * (size_t)load->message;
    int cpu = -1;
    for (uint32_t i = 0; i < load->writers; i++) {
        struct station station =
            open_station(context, allocate_resident(length), length, load->depth);
        struct endpoint requester = add_qp(&station, load->depth), responder = add_qp(&station, 1);
        connect_endpoint(&requester, responder.local);
        connect_endpoint(&responder, requester.local);
        cpu = next_allowed_cpu(cpu);
        workers[i] =
            (struct worker){ .load = load, .station = station, .qp = requester.qp, .cpu = cpu };
    }
    double start = seconds_now() + WARM_UP_SECONDS;
    for (uint32_t i = 0; i < load->writers; i++) {
        workers[i].start = start;
        CHECK_EQ(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    puts("writing");
    for (uint32_t i = 0; i < load->writers; i++)
        CHECK_EQ(pthread_join(workers[i].thread, NULL), 0);
}
