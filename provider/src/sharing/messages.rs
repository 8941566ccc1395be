//! What members write to each other.

use rxe_rs_packet::{Envelope, Gid};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Other releases may be members too, so these numbers never change meaning.
pub(super) mod kind {
    /// A newcomer names its slot.
    pub const HELLO: u8 = 1;
    /// Ends the answer to a hello, with the socket that the newcomer's slot had, if any. It lists
    /// the slots whose sockets the sender holds.
    pub const WELCOME: u8 = 2;
    /// The sender's index, and the first time also its socket.
    pub const SEAT: u8 = 3;
    /// A packet that came to the wrong process, after its envelope.
    pub const PACKET: u8 = 4;
    /// Brings a ring of the same-host link.
    pub const RING: u8 = 5;
    pub const RING_REFUSED: u8 = 6;
    /// Only wakes the reader of a ring.
    pub const BELL: u8 = 7;
    pub const XRC: u8 = 8;
    /// From a program that is no member, and back to it with a file.
    pub const STATUS: u8 = 9;
    /// Each names a slot: the first asks for its socket, and the second brings it.
    pub const SOCKET_WANTED: u8 = 10;
    pub const SOCKET: u8 = 11;
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    pub kind: u8,
    pub slot: u8,
    pub index: u8,
    pub takes_rings: u8,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct PassedEnvelope {
    addresses: [[u8; 16]; 2],
    source_port: u16,
    traffic_class: u8,
    hop_limit: u8,
}

impl PassedEnvelope {
    pub fn new(envelope: &Envelope) -> Self {
        let Envelope {
            source,
            destination,
            source_port,
            traffic_class,
            hop_limit,
            ..
        } = *envelope;
        Self {
            addresses: [source.0, destination.0],
            source_port,
            traffic_class,
            hop_limit,
        }
    }

    pub fn open(self, destination_port: u16) -> Envelope {
        let Self {
            addresses,
            source_port,
            traffic_class,
            hop_limit,
        } = self;
        let [source, destination] = addresses.map(Gid);
        Envelope {
            source,
            destination,
            source_port,
            destination_port,
            traffic_class,
            hop_limit,
            id: 0,
        }
    }
}
