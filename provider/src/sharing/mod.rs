//! How one user's processes share the UDP port with no daemon.
//!
//! Each process claims a slot, which is the top byte of its QP numbers, and has one socket in an
//! `SO_REUSEPORT` group. A BPF program steers each packet to its slot's socket by the socket's
//! index in the group. Closing a socket renumbers another, so members hold each other's sockets,
//! and a newcomer takes over the one that its slot had. Where steering is wrong all the same,
//! the packet is passed on, and its owner finds its index again by probing.

mod board;
mod inquiry;
mod member;
mod mesh;
mod messages;
mod ports;
mod steering;

use rxe_rs_packet::Qpn;

pub(crate) use board::{Board, OwnRow, Reading};
pub(crate) use inquiry::ask_for_status;
pub(crate) use member::{Member, Tidings};
pub(crate) use mesh::{MAX_MESSAGE_LEN, PeerId};
pub(crate) use ports::{Claim, Ports};

/// The top byte of a QP number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot(u8);

impl Slot {
    /// Slot 0 has QP1, and slot 255 has the multicast QP.
    const CLAIMABLE: std::ops::RangeInclusive<u8> = 1..=253;
    const PROBE: Self = Self(254);

    pub fn of(qpn: Qpn) -> Self {
        Self((qpn.get() >> 16) as u8)
    }

    /// A communication ID has its slot in the top byte too.
    pub fn of_comm_id(id: u32) -> Self {
        Self((id >> 24) as u8)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn comm_id(self, low: u32) -> u32 {
        u32::from(self.0) << 24 | low & 0xff_ffff
    }

    pub fn qpn(self, low: u16) -> Qpn {
        Qpn::new(u32::from(self.0) << 16 | u32::from(low))
    }
}
