//! The invariant CRC: a CRC-32 from the IP header to the pad, with ones in place of
//! the fields that routers change.
//!
//! It covers the IPv4 identification, which a UDP socket does not show. The CRC is linear, so
//! [`verify`] solves for that field, and the other 16 bits of the ICRC remain as the check.

use crate::grh::UDP_HEADER_LEN;
use crate::{Bth, Envelope, GRH_LEN, MAX_PACKET_LEN};

pub const LEN: usize = 4;

/// Ones stand where InfiniBand has its local route header.
const LRH_LEN: usize = 8;
/// Up to here, copying a packet costs less than a second run of the CRC.
const SHORT_PACKET_LEN: usize = 128;

/// The ICRC of `packet`, which runs from the BTH to the end of the ICRC field.
///
/// # Panics
/// If `packet` has no room for a BTH and an ICRC.
#[inline]
pub fn compute(envelope: &Envelope, packet: &[u8]) -> u32 {
    let mut prefix = [0xff; LRH_LEN + GRH_LEN + UDP_HEADER_LEN + SHORT_PACKET_LEN];
    let ip = &mut prefix[LRH_LEN..];
    let masked = Envelope {
        traffic_class: 0xff,
        hop_limit: 0xff,
        ..*envelope
    };
    let ip_len = if envelope.source.is_ipv4() {
        let header = masked.ipv4_header(packet.len());
        ip[..header.len()].copy_from_slice(&header);
        ip[10..12].fill(0xff);
        header.len()
    } else {
        ip[..GRH_LEN].copy_from_slice(&masked.ipv6_header(packet.len()));
        ip[1..4].fill(0xff);
        GRH_LEN
    };
    let (udp, bth) = ip[ip_len..].split_at_mut(UDP_HEADER_LEN);
    udp[..2].copy_from_slice(&envelope.source_port.to_be_bytes());
    udp[2..4].copy_from_slice(&envelope.destination_port.to_be_bytes());
    udp[4..6].copy_from_slice(&((UDP_HEADER_LEN + packet.len()) as u16).to_be_bytes());
    let covered = &packet[..packet.len() - LEN];
    let (head, rest) = covered.split_at(if covered.len() <= SHORT_PACKET_LEN {
        covered.len()
    } else {
        Bth::LEN
    });
    bth[..head.len()].copy_from_slice(head);
    bth[Bth::DEST_QP_OFFSET] = 0xff;

    let mut crc = crc32fast::Hasher::new();
    crc.update(&prefix[..LRH_LEN + ip_len + UDP_HEADER_LEN + head.len()]);
    if !rest.is_empty() {
        crc.update(rest);
    }
    crc.finalize()
}

/// Writes the ICRC into the end of `packet`. Panics as [`compute`] does.
#[inline]
pub fn seal(envelope: &Envelope, packet: &mut [u8]) {
    let icrc = compute(envelope, packet);
    let end = packet.len() - LEN;
    packet[end..].copy_from_slice(&icrc.to_le_bytes());
}

/// Checks the ICRC, and returns the IPv4 identification that it holds for.
/// This is quickest when that is `envelope.id`.
#[inline]
pub fn verify(envelope: &Envelope, packet: &[u8]) -> Option<u16> {
    if !(Bth::LEN + LEN..=MAX_PACKET_LEN).contains(&packet.len()) {
        return None;
    }
    let difference = compute(envelope, packet) ^ u32::from_le_bytes(*packet.last_chunk()?);
    if difference == 0 {
        return Some(envelope.id);
    }
    if !envelope.source.is_ipv4() {
        return None;
    }
    // Running the difference back through the CRC gives the change in the ID and the flags.
    match multiply(difference, REWIND_TO_ID[packet.len()]).to_le_bytes() {
        [high, low, 0, 0] => Some(envelope.id ^ u16::from_be_bytes([high, low])),
        _ => None,
    }
}

/// Flips a bit after the BTH of a sealed packet, chosen by `random`, such that [`verify`] fails.
pub fn damage(envelope: &Envelope, packet: &mut [u8], random: u32) {
    let bits = 8 * (packet.len() - Bth::LEN);
    for bit in (0..bits).map(|step| (random as usize + step) % bits) {
        packet[Bth::LEN + bit / 8] ^= 1 << (bit % 8);
        if verify(envelope, packet).is_none() {
            return;
        }
        packet[Bth::LEN + bit / 8] ^= 1 << (bit % 8);
    }
}

/// The CRC's polynomial. In this bit order the top bit is x⁰.
const POLYNOMIAL: u32 = 0xedb8_8320;
const ONE: u32 = 1 << 31;

/// For each packet length, x to the power of minus the bits from the ID field to the ICRC.
static REWIND_TO_ID: [u32; MAX_PACKET_LEN + 1] = {
    const ID_TO_BTH: usize = 16 + UDP_HEADER_LEN;
    let mut table = [0; MAX_PACKET_LEN + 1];
    let (mut power, mut bits) = (ONE, 0);
    let mut len = 0;
    while len < table.len() {
        while bits < 8 * (ID_TO_BTH + len - LEN) {
            power = match power & ONE {
                0 => power << 1,
                _ => (power ^ POLYNOMIAL) << 1 | 1,
            };
            bits += 1;
        }
        table[len] = power;
        len += 1;
    }
    table
};

fn multiply(a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    for bit in (0..32).rev() {
        product ^= b * (a >> bit & 1);
        b = b >> 1 ^ (POLYNOMIAL * (b & 1));
    }
    product
}
