//! The same-host link: packets for another slot of this host go through a ring in shared memory.
//!
//! A sender makes a ring for each slot that it sends to, and hands it over through the mesh. The
//! packets have no ICRC, since memory does not damage them.

mod inlets;
mod mapping;
#[cfg(test)]
mod model;
mod outlets;
mod ring;

use rxe_rs_packet::Gid;
use rxe_rs_transport::Path;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) use inlets::Inlets;
pub(crate) use outlets::Outlets;

/// Other releases share rings with us, so these never change meaning.
const PACKET: u32 = 1;
/// Holds for the packets after it.
const ADDRESSES: u32 = 2;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct PathBytes {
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
