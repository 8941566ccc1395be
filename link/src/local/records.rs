//! The records that a ring carries.

use rxe_rs_packet::Gid;
use rxe_rs_transport::Path;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Other releases share rings with us, so these never change meaning.
const PACKET: u32 = 1;
/// Holds for the packets after it.
pub const ADDRESSES: u32 = 2;

/// The second byte of a run's kind counts its packets after the first.
#[inline]
pub fn kind_of_packets(count: u8) -> u32 {
    PACKET | u32::from(count - 1) << 8
}

/// `None` for a record of another kind.
#[inline]
pub fn packets_in(kind: u32) -> Option<u8> {
    let further = u8::try_from(kind >> 8).ok()?;
    further.checked_add(1).filter(|_| kind & 0xff == PACKET)
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PathBytes {
    source: [u8; 16],
    destination: [u8; 16],
    traffic_class: u8,
    hop_limit: u8,
}

impl From<Path> for PathBytes {
    fn from(path: Path) -> Self {
        Self {
            source: path.source.0,
            destination: path.destination.0,
            traffic_class: path.traffic_class,
            hop_limit: path.hop_limit,
        }
    }
}

impl From<PathBytes> for Path {
    fn from(bytes: PathBytes) -> Self {
        Self {
            source: Gid(bytes.source),
            destination: Gid(bytes.destination),
            traffic_class: bytes.traffic_class,
            hop_limit: bytes.hop_limit,
        }
    }
}
