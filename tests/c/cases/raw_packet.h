/* RoCE packets that are built by hand, and sent over IPv4 from a plain socket. */
#pragma once

#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>

#define BTH_BYTES 12

enum { RC_SEND_ONLY = 0x04, RC_WRITE_ONLY = 0x0A, RC_RESERVED = 0x1F, UD_SEND_ONLY = 0x64 };

/* The places in a packet that holds a MAD. */
enum { DETH = BTH_BYTES, MAD = DETH + 8, MAD_BYTES = 256 };
enum { BASE_VERSION = MAD, CLASS, CLASS_VERSION, METHOD, ATTRIBUTE = MAD + 17, BODY = MAD + 24 };

struct packet {
    struct in_addr source, destination;
    uint8_t bytes[512];
    size_t length; /* Without the ICRC. */
    uint32_t icrc_damage;
};

void put_word(struct packet *packet, size_t offset, uint32_t word);
void send_packet(struct packet packet);

/* Its body is zeroes. */
struct packet cm_message(struct in_addr source, struct in_addr destination, uint8_t attribute);
