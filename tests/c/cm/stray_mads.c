/* Malformed and unexpected MADs, sent from a plain socket to this process's QP1. */
#include "case.h"
#include "counters.h"
#include "raw_packet.h"
#include "traffic.h"

enum { DREP = 0x16 };

/* A well-formed DREP for a connection that does not exist. */
static struct packet stray_drep(void)
{
    struct in_addr own = own_address(AF_INET, 0).v4.sin_addr;
    struct packet packet = cm_message(own, own, DREP);
    put_word(&packet, BODY, 0x12345678);
    put_word(&packet, BODY + 4, 0x23456789);
    return packet;
}

static void check_counted(struct packet packet, const char *counter)
{
    long before = read_counter(counter);
    send_packet(packet);
    WAIT_UNTIL(read_counter(counter) != before);
    CHECK_EQ(read_counter(counter), before + 1);
}

static void check_undisturbed(struct connection both)
{
    CHECK(!has_event(both.client->channel, 0) && !has_event(both.server->channel, 0));
    check_both_directions(both.client->qp, both.server->qp);
    establish(both.listener, new_client(both.listener));
}

CASE(unexpected_mad_is_dropped_and_counted)
{
    struct connection both = new_connection();
    check_counted(stray_drep(), "unexpected_mads");
    struct packet for_no_agent = stray_drep();
    for_no_agent.bytes[CLASS] = 0x7E;
    check_counted(for_no_agent, "unexpected_mads");
    CHECK_EQ(read_counter("malformed_mads"), 0);
    check_undisturbed(both);
}

CASE(malformed_mads_are_dropped_and_counted)
{
    struct connection both = new_connection();
    static const struct {
        const char *field;
        size_t offset;
    } flaws[] = {
        { "Q_Key", DETH + 3 },      { "base version", BASE_VERSION },   { "method", METHOD },
        { "attribute", ATTRIBUTE }, { "class version", CLASS_VERSION },
    };
    for (size_t i = 0; i < COUNT(flaws); i++) {
        describe_step("a wrong %s", flaws[i].field);
        struct packet packet = stray_drep();
        packet.bytes[flaws[i].offset] = 0x7E;
        check_counted(packet, "malformed_mads");
    }
    static const size_t lengths[] = { 0, 4, 24, MAD_BYTES - 4, MAD_BYTES + 4 };
    for (size_t i = 0; i < COUNT(lengths); i++) {
        describe_step("a MAD of %zu bytes", lengths[i]);
        struct packet packet = stray_drep();
        packet.length = MAD + lengths[i];
        check_counted(packet, "malformed_mads");
    }
    check_undisturbed(both);
}
