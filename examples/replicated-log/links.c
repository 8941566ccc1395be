#include "links.h"

#include <err.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <time.h>

#define SERVICE "7000"
#define MOST_LINKS 64
#define DEPTH 32
/* The CM would go on asking a silent host for a minute. */
#define CONNECT_MILLISECONDS 1000
#define REDIAL_MILLISECONDS 50

struct link {
    link_id number;
    struct rdma_cm_id *id; /* NULL once it has ended. */
    struct ibv_mr *mr;
    bool is_established;
    int sends;
    int64_t since;
    struct message inbox[DEPTH];
};

static struct rdma_event_channel *events;
static struct link links[MOST_LINKS];
static struct rdma_conn_param terms = { .retry_count = 7, .rnr_retry_count = 7 };

int64_t milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static struct link *find(link_id number)
{
    struct link *link = &links[number % MOST_LINKS];
    return number && link->number == number ? link : NULL;
}

/* Returns NULL if there are too many. */
static struct link *adopt(struct rdma_cm_id *id)
{
    static link_id last;
    for (int tries = 0; tries < MOST_LINKS; tries++) {
        struct link *link = &links[++last % MOST_LINKS];
        if (!link->id) {
            *link = (struct link){ .number = last, .id = id, .since = milliseconds() };
            return id->context = link;
        }
    }
    return NULL;
}

static void end(struct link *link)
{
    if (link->id->qp)
        rdma_destroy_qp(link->id);
    if (link->mr)
        rdma_dereg_mr(link->mr);
    rdma_destroy_id(link->id);
    link->id = NULL;
    link->is_established = false;
}

static int post_receive(struct link *link, uint64_t slot)
{
    struct ibv_sge part = { (uintptr_t)&link->inbox[slot], sizeof(struct message), link->mr->lkey };
    struct ibv_recv_wr *refused, request = { .wr_id = slot, .sg_list = &part, .num_sge = 1 };
    return ibv_post_recv(link->id->qp, &request, &refused);
}

/* Given no CQs, librdmacm makes them, each with a channel. */
static bool make_queues(struct link *link)
{
    struct ibv_qp_init_attr init = {
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
        .cap = { DEPTH, DEPTH, 1, 1, sizeof(struct message) },
    };
    if (rdma_create_qp(link->id, NULL, &init))
        return false;
    link->mr = rdma_reg_msgs(link->id, link->inbox, sizeof link->inbox);
    for (int i = 0; i < DEPTH; i++)
        if (!link->mr || post_receive(link, i))
            return false;
    return ibv_req_notify_cq(link->id->recv_cq, 0) == 0;
}

static struct rdma_cm_id *create_id(const char *host, struct rdma_addrinfo **address)
{
    struct rdma_addrinfo hints = {
        .ai_flags = host ? 0 : RAI_PASSIVE,
        .ai_family = AF_INET,
        .ai_port_space = RDMA_PS_TCP,
    };
    struct rdma_cm_id *id;
    if (rdma_getaddrinfo(host, SERVICE, &hints, address))
        errx(1, "%s has no address", host ? host : "this host");
    if (rdma_create_id(events, &id, NULL, RDMA_PS_TCP))
        err(1, "rdma_create_id");
    return id;
}

void links_start(void)
{
    events = rdma_create_event_channel();
    if (!events)
        err(1, "rdma_create_event_channel");
}

void links_listen(void)
{
    struct rdma_addrinfo *address;
    struct rdma_cm_id *id = create_id(NULL, &address);
    if (rdma_bind_addr(id, address->ai_src_addr) || rdma_listen(id, MOST_LINKS))
        err(1, "cannot listen");
    rdma_freeaddrinfo(address);
}

void link_keep(link_id *number, const char *host)
{
    struct link *link = find(*number);
    if (link && (link->id || milliseconds() < link->since + REDIAL_MILLISECONDS))
        return;
    struct rdma_addrinfo *address;
    struct rdma_cm_id *id = create_id(host, &address);
    link = adopt(id);
    *number = link ? link->number : 0;
    if (!link)
        rdma_destroy_id(id);
    else if (rdma_resolve_addr(id, NULL, address->ai_dst_addr, CONNECT_MILLISECONDS))
        end(link);
    rdma_freeaddrinfo(address);
}

int link_send(link_id number, const struct message *message)
{
    struct link *link = find(number);
    if (!link || !link->is_established)
        return false;
    /* A failed send also flushes the receives, which ends the link. */
    struct ibv_wc done;
    while (ibv_poll_cq(link->id->send_cq, 1, &done) == 1)
        link->sends--;
    bool is_posted = link->sends < DEPTH &&
                     !rdma_post_send(link->id, NULL, (void *)message, sizeof *message, NULL, IBV_SEND_INLINE);
    link->sends += is_posted;
    return is_posted;
}

/* Returns whether the link goes on. */
static bool advance(struct link *link, enum rdma_cm_event_type event)
{
    switch (event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return !rdma_resolve_route(link->id, CONNECT_MILLISECONDS);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return make_queues(link) && !rdma_connect(link->id, &terms);
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        return make_queues(link) && !rdma_accept(link->id, &terms);
    case RDMA_CM_EVENT_ESTABLISHED:
        return link->is_established = true;
    default:
        return false;
    }
}

static void take_event(void)
{
    struct rdma_cm_event *event;
    if (rdma_get_cm_event(events, &event))
        err(1, "rdma_get_cm_event");
    struct rdma_cm_id *id = event->id;
    enum rdma_cm_event_type type = event->event;
    struct link *link = type == RDMA_CM_EVENT_CONNECT_REQUEST ? adopt(id) : id->context;
    bool goes_on = link && advance(link, type);
    rdma_ack_cm_event(event);
    if (!link)
        rdma_destroy_id(id);
    else if (!goes_on)
        end(link);
}

static void take_messages(struct link *link, message_handler *handle)
{
    struct ibv_cq *cq;
    void *context;
    if (ibv_get_cq_event(link->id->recv_cq_channel, &cq, &context) || ibv_req_notify_cq(cq, 0))
        err(1, "cannot wait for completions");
    ibv_ack_cq_events(cq, 1);
    for (struct ibv_wc done; ibv_poll_cq(cq, 1, &done) == 1;) {
        struct message message = link->inbox[done.wr_id];
        if (done.status != IBV_WC_SUCCESS || post_receive(link, done.wr_id))
            return end(link);
        handle(link->number, &message);
    }
}

void links_serve(int timeout_milliseconds, message_handler *handle)
{
    struct pollfd fds[MOST_LINKS + 1] = { [MOST_LINKS] = { events->fd, POLLIN, 0 } };
    for (int i = 0; i < MOST_LINKS; i++) {
        struct link *link = &links[i];
        if (link->id && !link->is_established && milliseconds() > link->since + CONNECT_MILLISECONDS)
            end(link);
        bool is_open = link->id && link->is_established;
        fds[i] = (struct pollfd){ is_open ? link->id->recv_cq_channel->fd : -1, POLLIN, 0 };
    }
    poll(fds, MOST_LINKS + 1, timeout_milliseconds);
    for (int i = 0; i < MOST_LINKS; i++)
        if (fds[i].revents)
            take_messages(&links[i], handle);
    if (fds[MOST_LINKS].revents)
        take_event();
}
