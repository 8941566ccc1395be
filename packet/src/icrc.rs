//! The invariant CRC: a CRC-32 from the IP header to the pad, with ones in place of
//! the fields that routers change.
//!
//! It covers the IPv4 identification, which a UDP socket does not show. The CRC is linear, so
//! [`verify`] solves for that field, and the other 16 bits of the ICRC remain as the check.

use crate::grh::{IPV4_HEADER_LEN, UDP_HEADER_LEN};
use crate::lengths::ICRC_LEN;
use crate::{Bth, Envelope, GRH_LEN, Gid, MAX_PACKET_LEN};

pub const LEN: usize = ICRC_LEN;

/// Ones stand where InfiniBand has its local route header.
const LRH_LEN: usize = 8;
/// The ICRC of the packets between two sockets. What they share is summed once, and since the CRC
/// is linear, what differs is added from tables. So each packet costs one pass over its own bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    /// With the CRC of the headers before the BTH, whose lengths and ID count as zero.
    last: Option<(Ends, u32)>,
}

type Ends = (Gid, Gid, [u16; 2]);

impl Flow {
    #[cold]
    fn sum_headers(envelope: &Envelope) -> u32 {
        let masked = Envelope {
            traffic_class: 0xff,
            hop_limit: 0xff,
            id: 0,
            ..*envelope
        };
        let (mut headers, start) = masked.ip_and_udp_headers(0);
        let ip = &mut headers[start..];
        let (ones, len) = if envelope.source.is_ipv4() {
            (10..12, 2..4)
        } else {
            (1..4, 4..6)
        };
        ip[ones].fill(0xff);
        ip[len].fill(0);
        headers[GRH_LEN + 4..].copy_from_slice(&[0, 0, 0xff, 0xff]);
        let mut crc = crc32fast::Hasher::new();
        crc.update(&[0xff; LRH_LEN]);
        crc.update(&headers[start..]);
        crc.finalize()
    }

    #[inline]
    fn sum(&mut self, envelope: &Envelope) -> u32 {
        let ends = (
            envelope.source,
            envelope.destination,
            [envelope.source_port, envelope.destination_port],
        );
        match self.last {
            Some((known, crc)) if known == ends => crc,
            _ => self.last.insert((ends, Self::sum_headers(envelope))).1,
        }
    }

    /// The ICRC of `packet`, which runs from the BTH to the end of the ICRC field.
    ///
    /// # Panics
    /// If `packet` has no room for a BTH and an ICRC.
    #[inline]
    pub fn compute(&mut self, envelope: &Envelope, packet: &[u8]) -> u32 {
        let ipv4_id = envelope.source.is_ipv4().then_some(envelope.id);
        finish(self.sum(envelope), ipv4_id, packet)
    }

    /// Writes the ICRC into the end of each packet. Their IDs count up from the envelope's.
    /// Panics as [`Self::compute`] does.
    #[inline]
    pub fn seal<'a>(
        &mut self,
        envelope: &Envelope,
        packets: impl IntoIterator<Item = &'a mut [u8]>,
    ) {
        let shared = self.sum(envelope);
        let mut ipv4_id = envelope.source.is_ipv4().then_some(envelope.id);
        for packet in packets {
            let (icrc, end) = (finish(shared, ipv4_id, packet), packet.len() - LEN);
            packet[end..].copy_from_slice(&icrc.to_le_bytes());
            ipv4_id = ipv4_id.map(|id| id.wrapping_add(1));
        }
    }

    /// Checks the ICRC, and returns the IPv4 identification that it holds for.
    /// This is quickest when that is `envelope.id`.
    #[inline]
    pub fn verify(&mut self, envelope: &Envelope, packet: &[u8]) -> Option<u16> {
        if !(Bth::LEN + LEN..=MAX_PACKET_LEN).contains(&packet.len()) {
            return None;
        }
        let difference = self.compute(envelope, packet) ^ u32::from_le_bytes(*packet.last_chunk()?);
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
}

/// Adds one packet to the `shared` sum of its flow.
#[inline(always)]
fn finish(shared: u32, ipv4_id: Option<u16>, packet: &[u8]) -> u32 {
    let udp_len = (UDP_HEADER_LEN + packet.len()) as u16;
    let ip_fields = match ipv4_id {
        Some(id) => IPV4_LEN.of(udp_len + IPV4_HEADER_LEN as u16) ^ IPV4_ID.of(id),
        None => IPV6_LEN.of(udp_len),
    };
    let masked_byte = CONGESTION_BYTE[usize::from(!packet[Bth::DEST_QP_OFFSET])];
    let mut crc =
        crc32fast::Hasher::new_with_initial(shared ^ ip_fields ^ UDP_LEN.of(udp_len) ^ masked_byte);
    crc.update(&packet[..packet.len() - LEN]);
    crc.finalize()
}

/// [`Flow::seal`], for a lone packet.
pub fn seal(envelope: &Envelope, packet: &mut [u8]) {
    Flow::default().seal(envelope, [packet]);
}

/// [`Flow::verify`], for a lone packet.
pub fn verify(envelope: &Envelope, packet: &[u8]) -> Option<u16> {
    Flow::default().verify(envelope, packet)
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

/// Multiplies by x to the power of `bits`.
const fn shift(mut value: u32, mut bits: isize) -> u32 {
    while bits > 0 {
        value = value >> 1 ^ (POLYNOMIAL * (value & 1));
        bits -= 1;
    }
    while bits < 0 {
        value = if value & ONE == 0 {
            value << 1
        } else {
            (value ^ POLYNOMIAL) << 1 | 1
        };
        bits += 1;
    }
    value
}

/// What each value of the byte that lies `before` bytes before the BTH adds to the CRC there.
const fn byte_table(before: isize) -> [u32; 256] {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < table.len() {
        table[byte] = shift(byte as u32, 8 * before);
        byte += 1;
    }
    table
}

/// A 16-bit field of the headers.
struct Field([[u32; 256]; 2]);

impl Field {
    const fn new(before: usize) -> Self {
        Self([byte_table(before as isize), byte_table(before as isize - 1)])
    }

    #[inline]
    fn of(&self, value: u16) -> u32 {
        let [high, low] = value.to_be_bytes().map(usize::from);
        self.0[0][high] ^ self.0[1][low]
    }
}

const ID_TO_BTH: usize = IPV4_HEADER_LEN - 4 + UDP_HEADER_LEN;
static IPV4_LEN: Field = Field::new(ID_TO_BTH + 2);
static IPV4_ID: Field = Field::new(ID_TO_BTH);
static IPV6_LEN: Field = Field::new(GRH_LEN - 4 + UDP_HEADER_LEN);
static UDP_LEN: Field = Field::new(UDP_HEADER_LEN - 4);
static CONGESTION_BYTE: [u32; 256] = byte_table(-(Bth::DEST_QP_OFFSET as isize));

/// For each packet length, x to the power of minus the bits from the ID field to the ICRC.
static REWIND_TO_ID: [u32; MAX_PACKET_LEN + 1] = {
    let (mut table, mut len) = ([shift(ONE, -8 * (ID_TO_BTH - LEN) as isize); _], 1);
    while len <= MAX_PACKET_LEN {
        table[len] = shift(table[len - 1], -8);
        len += 1;
    }
    table
};

fn multiply(a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    for bit in (0..32).rev() {
        product ^= b * (a >> bit & 1);
        b = shift(b, 1);
    }
    product
}
