/* Malformed and foreign packets, sent from a plain socket to this process's own IPv4 GID. */
#include <arpa/inet.h>

#include "counters.h"
#include "pair.h"
#include "raw_packet.h"

/* The 8-byte send that the responder expects next. */
static struct packet valid_packet(const struct pair *pair)
{
    struct packet packet = { .bytes = { RC_SEND_ONLY, 0, 0xFF, 0xFF }, .length = BTH_BYTES + 8 };
    CHECK(IN6_IS_ADDR_V4MAPPED(pair->responder.local.gid.raw));
    memcpy(&packet.source, pair->requester.local.gid.raw + 12, 4);
    memcpy(&packet.destination, pair->responder.local.gid.raw + 12, 4);
    put_word(&packet, 4, pair->responder.local.qpn);
    put_word(&packet, 8, pair->requester.local.first_psn);
    return packet;
}

static struct pair waiting_pair(void)
{
    struct pair pair = connect_pair(defaults);
    post_receive(&pair.responder, pair.target, REGION_BYTES, 0);
    return pair;
}

static void check_dropped(const struct pair *pair, struct packet packet, const char *counter)
{
    long before = read_counter(counter);
    send_packet(packet);
    WAIT_UNTIL(read_counter(counter) != before);
    CHECK_EQ(read_counter(counter), before + 1);
    CHECK(is_empty(pair->responder.recv_cq));
    CHECK(is_untouched(pair->target->addr, REGION_BYTES));
    CHECK_EQ(state_of(pair->responder.qp), IBV_QPS_RTS);
}

/* Without this, the other cases could pass on a flaw in how they build packets. */
CASE(valid_packet_from_a_plain_socket_is_delivered_once)
{
    struct pair pair = waiting_pair();
    send_packet(valid_packet(&pair));
    CHECK_EQ(EXPECT_COMPLETION(pair.responder.recv_cq, IBV_WC_SUCCESS).byte_len, 8);
    memset(pair.target->addr, GUARD, 8);
    post_receive(&pair.responder, pair.target, REGION_BYTES, 0);
    check_dropped(&pair, valid_packet(&pair), "duplicate_request");
}

CASE(packet_from_the_future_is_dropped_and_counted)
{
    struct pair pair = waiting_pair();
    struct packet packet = valid_packet(&pair);
    put_word(&packet, 8, pair.requester.local.first_psn + 5);
    check_dropped(&pair, packet, "out_of_seq_request");
}

CASE(malformed_packets_are_dropped_and_counted)
{
    struct pair pair = waiting_pair();
    struct packet packet = valid_packet(&pair);
    for (packet.length = 0; packet.length < BTH_BYTES; packet.length++) {
        describe_step("%zu bytes of a BTH", packet.length);
        check_dropped(&pair, packet, "malformed_pkts");
    }
    static const struct {
        const char *flaw;
        uint8_t opcode, flags;
    } headers[] = {
        { "reserved opcode", RC_RESERVED, 0 },
        { "missing RETH", RC_WRITE_ONLY, 0 },
        { "unknown header version", RC_SEND_ONLY, 0x01 },
        { "pad with no payload", RC_SEND_ONLY, 0x30 },
    };
    for (size_t i = 0; i < COUNT(headers); i++) {
        describe_step("%s", headers[i].flaw);
        packet.bytes[0] = headers[i].opcode;
        packet.bytes[1] = headers[i].flags;
        check_dropped(&pair, packet, "malformed_pkts");
    }
    check_send_arrives(&pair);
}

CASE(packet_with_a_wrong_icrc_is_dropped_and_counted)
{
    struct pair pair = waiting_pair();
    struct packet packet = valid_packet(&pair);
    packet.icrc_damage = 1;
    check_dropped(&pair, packet, "icrc_errors");
    check_send_arrives(&pair);
}

CASE(packet_for_a_destroyed_qp_is_dropped_and_counted)
{
    struct pair pair = waiting_pair();
    struct endpoint gone = open_endpoint(defaults);
    close_endpoint(&gone);
    struct packet packet = valid_packet(&pair);
    put_word(&packet, 4, gone.local.qpn);
    check_dropped(&pair, packet, "unknown_qp_pkts");
    check_send_arrives(&pair);
}

CASE(foreign_packets_are_dropped_and_counted)
{
    struct pair pair = waiting_pair();
    struct packet address = valid_packet(&pair), service = address, pkey = address;
    describe_step("another source address");
    address.source.s_addr = htonl(INADDR_LOOPBACK + 8);
    check_dropped(&pair, address, "foreign_pkts");
    describe_step("another service");
    service.bytes[0] = UD_SEND_ONLY;
    check_dropped(&pair, service, "foreign_pkts");
    describe_step("another partition");
    pkey.bytes[3] = 0x01;
    check_dropped(&pair, pkey, "foreign_pkts");
    check_send_arrives(&pair);
}
