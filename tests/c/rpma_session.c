/* A whole session on librpma. The server rejects the first request and serves the second. */
#include <librpma.h>
#include <stdio.h>
#include <string.h>

#include "check.h"
#include "pattern.h"

#define SERVICE "7204"
#define PART_BYTES 20000
#define MUST(call) CHECK_EQ(call, 0)

/* Each side's memory has these parts, and a part's number seeds its pattern. */
enum part { READ, WRITTEN, QUESTION, ANSWER, PARTS };
static uint8_t memory[PARTS][PART_BYTES];

static size_t offset(enum part part)
{
    return (size_t)part * PART_BYTES;
}

static void fill(enum part part)
{
    fill_pattern(memory[part], PART_BYTES, part);
}

static void check_arrived(enum part part)
{
    static uint8_t expected[PART_BYTES];
    describe_step("checking part %d", part);
    fill_pattern(expected, PART_BYTES, part);
    CHECK_EQ(memcmp(memory[part], expected, PART_BYTES), 0);
}

static void expect_event(struct rpma_conn *connection, enum rpma_conn_event expected)
{
    enum rpma_conn_event event;
    MUST(rpma_conn_next_event(connection, &event));
    CHECK_EQ(event, expected);
}

/* Sleeps on the completion channel. */
static void expect_completion(struct rpma_cq *cq, enum ibv_wc_opcode opcode)
{
    struct ibv_wc completion;
    int result;
    while ((result = rpma_cq_get_wc(cq, 1, &completion, NULL)) == RPMA_E_NO_COMPLETION)
        MUST(rpma_cq_wait(cq));
    MUST(result);
    CHECK_EQ(completion.status, IBV_WC_SUCCESS);
    CHECK_EQ(completion.opcode, opcode);
}

static struct rpma_conn_req *next_request(struct rpma_ep *endpoint, struct rpma_conn_cfg *config,
                                          const char *greeting)
{
    struct rpma_conn_req *request;
    struct rpma_conn_private_data data;
    MUST(rpma_ep_next_conn_req(endpoint, config, &request));
    MUST(rpma_conn_req_get_private_data(request, &data));
    CHECK(data.len > strlen(greeting));
    CHECK_EQ(strcmp(data.ptr, greeting), 0);
    return request;
}

static void serve(struct rpma_peer *peer, struct rpma_conn_cfg *config,
                  struct rpma_mr_local *region, const char *address)
{
    struct rpma_ep *endpoint;
    fill(READ);
    fill(ANSWER);
    MUST(rpma_ep_listen(peer, address, SERVICE, &endpoint));
    struct rpma_conn_req *request = next_request(endpoint, config, "stranger");
    MUST(rpma_conn_req_delete(&request));

    uint8_t descriptor[64];
    size_t size;
    MUST(rpma_mr_get_descriptor_size(region, &size));
    CHECK(size <= sizeof descriptor);
    MUST(rpma_mr_get_descriptor(region, descriptor));
    struct rpma_conn_private_data data = { descriptor, size };
    struct rpma_conn *connection;
    request = next_request(endpoint, config, "friend");
    MUST(rpma_conn_req_recv(request, region, offset(QUESTION), PART_BYTES, NULL));
    MUST(rpma_conn_req_connect(&request, &data, &connection));
    expect_event(connection, RPMA_CONN_ESTABLISHED);

    struct rpma_cq *sends, *receives;
    MUST(rpma_conn_get_cq(connection, &sends));
    MUST(rpma_conn_get_rcq(connection, &receives));
    expect_completion(receives, IBV_WC_RECV);
    check_arrived(WRITTEN);
    check_arrived(QUESTION);
    MUST(rpma_send(connection, region, offset(ANSWER), PART_BYTES, RPMA_F_COMPLETION_ALWAYS,
                   memory));
    expect_completion(sends, IBV_WC_SEND);

    expect_event(connection, RPMA_CONN_CLOSED);
    MUST(rpma_conn_disconnect(connection));
    MUST(rpma_conn_delete(&connection));
    MUST(rpma_ep_shutdown(&endpoint));
}

static struct rpma_conn *greet(struct rpma_peer *peer, struct rpma_conn_cfg *config,
                               const char *address, char *greeting)
{
    struct rpma_conn_req *request;
    struct rpma_conn *connection;
    struct rpma_conn_private_data data = { greeting, strlen(greeting) + 1 };
    MUST(rpma_conn_req_new(peer, address, SERVICE, config, &request));
    MUST(rpma_conn_req_connect(&request, &data, &connection));
    return connection;
}

static void transfer(struct rpma_conn *connection, struct rpma_mr_local *region,
                     struct rpma_mr_remote *remote)
{
    const int always = RPMA_F_COMPLETION_ALWAYS;
    struct rpma_cq *sends, *receives;
    MUST(rpma_conn_get_cq(connection, &sends));
    MUST(rpma_conn_get_rcq(connection, &receives));

    MUST(rpma_read(connection, region, offset(READ), remote, offset(READ), PART_BYTES, always,
                   memory));
    expect_completion(sends, IBV_WC_RDMA_READ);
    check_arrived(READ);

    fill(WRITTEN);
    MUST(rpma_write(connection, remote, offset(WRITTEN), region, offset(WRITTEN), PART_BYTES,
                    RPMA_F_COMPLETION_ON_ERROR, memory));
    MUST(rpma_flush(connection, remote, offset(WRITTEN), PART_BYTES, RPMA_FLUSH_TYPE_VISIBILITY,
                    always, memory));
    /* librpma flushes with a read. */
    expect_completion(sends, IBV_WC_RDMA_READ);

    fill(QUESTION);
    MUST(rpma_recv(connection, region, offset(ANSWER), PART_BYTES, memory));
    MUST(rpma_send(connection, region, offset(QUESTION), PART_BYTES, always, memory));
    expect_completion(sends, IBV_WC_SEND);
    expect_completion(receives, IBV_WC_RECV);
    check_arrived(ANSWER);
}

static void visit(struct rpma_peer *peer, struct rpma_conn_cfg *config,
                  struct rpma_mr_local *region, const char *address)
{
    struct rpma_conn *connection = greet(peer, config, address, "stranger");
    expect_event(connection, RPMA_CONN_REJECTED);
    MUST(rpma_conn_delete(&connection));

    connection = greet(peer, config, address, "friend");
    expect_event(connection, RPMA_CONN_ESTABLISHED);
    struct rpma_conn_private_data data;
    struct rpma_mr_remote *remote;
    MUST(rpma_conn_get_private_data(connection, &data));
    MUST(rpma_mr_remote_from_descriptor(data.ptr, data.len, &remote));
    transfer(connection, region, remote);

    MUST(rpma_conn_disconnect(connection));
    expect_event(connection, RPMA_CONN_CLOSED);
    MUST(rpma_conn_delete(&connection));
    MUST(rpma_mr_remote_delete(&remote));
}

int main(int argc, char **argv)
{
    bool is_server = argc == 3 && strcmp(argv[1], "server") == 0;
    if (argc != 3 || (!is_server && strcmp(argv[1], "client") != 0)) {
        fputs("usage: rpma-session server|client SERVER_ADDRESS\n", stderr);
        return 2;
    }
    struct ibv_context *context;
    struct rpma_peer *peer;
    struct rpma_conn_cfg *config;
    struct rpma_mr_local *region;
    MUST(rpma_utils_get_ibv_context(
        argv[2], is_server ? RPMA_UTIL_IBV_CONTEXT_LOCAL : RPMA_UTIL_IBV_CONTEXT_REMOTE, &context));
    MUST(rpma_peer_new(context, &peer));
    MUST(rpma_conn_cfg_new(&config));
    MUST(rpma_conn_cfg_set_rcq_size(config, 4));
    int usage = RPMA_MR_USAGE_READ_SRC | RPMA_MR_USAGE_READ_DST | RPMA_MR_USAGE_WRITE_SRC |
                RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY | RPMA_MR_USAGE_SEND |
                RPMA_MR_USAGE_RECV;
    MUST(rpma_mr_reg(peer, memory, sizeof memory, usage, &region));
    (is_server ? serve : visit)(peer, config, region, argv[2]);
    MUST(rpma_mr_dereg(&region));
    MUST(rpma_conn_cfg_delete(&config));
    MUST(rpma_peer_delete(&peer));
    puts("session complete");
    return 0;
}
