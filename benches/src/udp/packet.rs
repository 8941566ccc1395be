//! A stand-in for a RoCEv2 packet: a BTH that holds only a sequence number, a payload and a CRC.

const BTH: usize = 12;
const ICRC: usize = 4;

pub const OVERHEAD: usize = BTH + ICRC;
pub const RETH: usize = 16;
pub const AETH: usize = 4;

pub fn sequence(packet: &[u8]) -> u64 {
    u64::from_le_bytes(*packet.first_chunk().expect("a packet starts with a BTH"))
}

pub fn set_sequence(packet: &mut [u8], sequence: u64) {
    packet[..size_of::<u64>()].copy_from_slice(&sequence.to_le_bytes());
}

pub fn payload(packet: &mut [u8], len: usize) -> &mut [u8] {
    let end = packet.len() - ICRC;
    &mut packet[end - len..end]
}

/// Sums the whole packet with its CRC field zeroed. That length is a multiple of 16, which
/// spares crc32fast its slow byte-wise tail.
pub fn seal(packet: &mut [u8]) {
    *crc_field(packet) = [0; ICRC];
    *crc_field(packet) = crc32fast::hash(packet).to_le_bytes();
}

/// Checks the CRC, and zeroes its field.
pub fn unseal(packet: &mut [u8]) -> bool {
    let expected = std::mem::take(crc_field(packet));
    crc32fast::hash(packet).to_le_bytes() == expected
}

fn crc_field(packet: &mut [u8]) -> &mut [u8; ICRC] {
    packet.last_chunk_mut().expect("a packet ends with an ICRC")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_crc_covers_every_byte() {
        let mut sealed = [0x5a; 64 + OVERHEAD];
        seal(&mut sealed);
        assert!(unseal(&mut sealed.clone()));
        for index in 0..sealed.len() {
            let mut damaged = sealed;
            damaged[index] ^= 1;
            assert!(!unseal(&mut damaged), "byte {index}");
        }
    }
}
