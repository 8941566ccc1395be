/* Sending processes that write to one receiving process, each beside its idle QPs. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>

#include "memory.h"
#include "rendezvous.h"
#include "writer.h"

static struct ibv_qp *connect_qp(const struct station *station, uint32_t depth, int peer)
{
    struct endpoint endpoint = add_qp(station, depth);
    connect_through(&endpoint, peer);
    return endpoint.qp;
}

static struct target swap_targets(int peer, struct target ours)
{
    struct target theirs;
    swap_with_peer(peer, &ours, &theirs, sizeof theirs);
    return theirs;
}

/* Each carries one write, so that whatever a QP sets up on first use is there. */
static void add_idle_qps(const struct station *station, uint32_t count, int peer,
                         const struct target *target)
{
    if (!count)
        return;
    struct endpoint *endpoints = allocate_resident(count * sizeof *endpoints);
    struct qp_address *ours = allocate_resident(2 * sizeof *ours * count), *theirs = ours + count;
    double before = resident_bytes();
    for (uint32_t i = 0; i < count; i++) {
        endpoints[i] = add_qp(station, 1);
        ours[i] = endpoints[i].local;
    }
    /* In parts, because both sides send before they receive. */
    for (uint32_t done = 0, part; done < count; done += part) {
        part = count - done < 256 ? count - done : 256;
        swap_with_peer(peer, ours + done, theirs + done, part * sizeof *ours);
    }
    for (uint32_t i = 0; i < count; i++)
        connect_endpoint(&endpoints[i], theirs[i]);
    meet_peer(peer);
    for (uint32_t i = 0; target && i < count; i++)
        write_once(station, endpoints[i].qp, *target);
    meet_peer(peer);
    printf("idle_qp_bytes %.0f\n", (resident_bytes() - before) / count);
}

static int listen_on(int port, int backlog)
{
    struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(port) };
    int on = 1, listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK_EQ(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
    CHECK_EQ(setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), 0);
    CHECK_EQ(bind(listener, (struct sockaddr *)&any, sizeof any), 0);
    CHECK_EQ(listen(listener, backlog), 0);
    return listener;
}

void run_receiver(const struct load *load)
{
    size_t length = (size_t)load->writers * load->message;
    void *buffer = allocate_resident(length);
    int *peers = allocate_resident(load->writers * sizeof *peers);
    double before = resident_bytes();
    struct station station = open_station(open_device(defaults.device), buffer, length, 1);

    int listener = listen_on(load->port, load->writers);
    for (size_t i = 0; i < load->writers; i++) {
        peers[i] = accept(listener, NULL, NULL);
        CHECK(peers[i] >= 0);
        connect_qp(&station, 1, peers[i]);
        swap_targets(peers[i], target_in(&station, i * load->message));
        add_idle_qps(&station, load->idle_qps, peers[i], NULL);
    }
    /* All share the machine's clock, so all count over the same span. */
    double start = seconds_now() + WARM_UP_SECONDS, unused;
    for (uint32_t i = 0; i < load->writers; i++)
        swap_with_peer(peers[i], &start, &unused, sizeof start);
    puts("writing");
    for (uint32_t i = 0; i < load->writers; i++)
        meet_peer(peers[i]);
    printf("device_bytes %.0f\n", resident_bytes() - before);
    for (uint32_t i = 0; i < load->writers; i++)
        meet_peer(peers[i]);
}

void run_sender(const struct load *load, const char *receiver_address)
{
    void *buffer = allocate_resident(load->message);
    double before = resident_bytes();
    struct station station =
        open_station(open_device(defaults.device), buffer, load->message, load->depth);

    int peer = connect_to_peer(receiver_address, load->port);
    struct ibv_qp *qp = connect_qp(&station, load->depth, peer);
    struct target target = swap_targets(peer, target_in(&station, 0));
    add_idle_qps(&station, load->idle_qps, peer, &target);
    double unused = 0, start;
    swap_with_peer(peer, &unused, &start, sizeof start);

    printf("writes_per_second %.1f\n", writes_per_second(&station, qp, target, load, start));
    /* Both sides read their memory while the other is still there. */
    meet_peer(peer);
    printf("device_bytes %.0f\n", resident_bytes() - before);
    meet_peer(peer);
}
