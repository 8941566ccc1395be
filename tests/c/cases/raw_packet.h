/* RoCE packets that are built by hand, and sent over IPv4 from a plain socket. */
#pragma once

#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>

#define BTH_BYTES 12

struct packet {
    struct in_addr source, destination;
    uint8_t bytes[512];
    size_t length; /* Without the ICRC. */
    uint32_t icrc_damage;
};

void put_word(struct packet *packet, size_t offset, uint32_t word);
void send_packet(struct packet packet);
