#include "raw_packet.h"

#include <netinet/ip.h>
#include <netinet/udp.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

#define ROCE_PORT 4791
#define ICRC_BYTES 4

static uint32_t extend_crc(uint32_t crc, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    return crc;
}

/* Fields that routers may change count as all ones. */
static uint32_t icrc_of(struct packet packet, in_port_t source_port)
{
    uint16_t udp_length = sizeof(struct udphdr) + packet.length + ICRC_BYTES;
    uint64_t link_header = UINT64_MAX;
    struct iphdr ip = {
        .version = 4, .ihl = 5, .tos = 0xFF, .tot_len = htons(sizeof(struct iphdr) + udp_length),
        .frag_off = htons(IP_DF), .ttl = 0xFF, .protocol = IPPROTO_UDP, .check = 0xFFFF,
        .saddr = packet.source.s_addr, .daddr = packet.destination.s_addr,
    };
    uint16_t udp[] = { source_port, htons(ROCE_PORT), htons(udp_length), 0xFFFF };
    packet.bytes[4] = 0xFF;
    uint32_t crc = extend_crc(UINT32_MAX, &link_header, sizeof link_header);
    crc = extend_crc(crc, &ip, sizeof ip);
    crc = extend_crc(crc, udp, sizeof udp);
    return ~extend_crc(crc, packet.bytes, packet.length);
}

/* One socket serves until the source changes. */
void send_packet(struct packet packet)
{
    static struct sockaddr_in from;
    static int fd = -1;
    if (fd < 0 || from.sin_addr.s_addr != packet.source.s_addr) {
        close(fd);
        from = (struct sockaddr_in){ .sin_family = AF_INET, .sin_addr = packet.source };
        socklen_t size = sizeof from;
        /* With this option an unconnected socket sends DF and ID 0, as the ICRC assumes. */
        int discovery = IP_PMTUDISC_DO;
        fd = socket(AF_INET, SOCK_DGRAM, 0);
        CHECK_EQ(setsockopt(fd, IPPROTO_IP, IP_MTU_DISCOVER, &discovery, sizeof discovery), 0);
        CHECK_EQ(bind(fd, (struct sockaddr *)&from, size), 0);
        CHECK_EQ(getsockname(fd, (struct sockaddr *)&from, &size), 0);
    }
    struct sockaddr_in to = { AF_INET, htons(ROCE_PORT), packet.destination, { 0 } };
    uint32_t icrc = htole32(icrc_of(packet, from.sin_port) ^ packet.icrc_damage);
    memcpy(packet.bytes + packet.length, &icrc, ICRC_BYTES);
    size_t length = packet.length + ICRC_BYTES;
    CHECK_EQ(sendto(fd, packet.bytes, length, 0, (struct sockaddr *)&to, sizeof to), length);
}

void put_word(struct packet *packet, size_t offset, uint32_t word)
{
    word = htonl(word);
    memcpy(packet->bytes + offset, &word, sizeof word);
}

struct packet cm_message(struct in_addr source, struct in_addr destination, uint8_t attribute)
{
    enum { CM_CLASS = 7, SEND = 3 };
    struct packet packet = {
        .source = source,
        .destination = destination,
        .bytes = { UD_SEND_ONLY, 0, 0xFF, 0xFF, [BASE_VERSION] = 1, CM_CLASS, 2, SEND,
                   [ATTRIBUTE] = attribute },
        .length = MAD + MAD_BYTES,
    };
    put_word(&packet, 4, 1);
    put_word(&packet, DETH, 0x80010000);
    put_word(&packet, DETH + 4, 1);
    return packet;
}
