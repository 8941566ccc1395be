//! One process's part in sharing the port: what it tells the others, and what it knows of them.

mod seating;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rxe_rs_packet::Envelope;
use zerocopy::{FromBytes, IntoBytes};

use super::mesh::{Mesh, News, PeerId};
use super::messages::{Header, PassedEnvelope, kind};
use super::steering::Search;
use super::{Ports, Slot};
use crate::link::Receiver;
use crate::system::Private;

const UNKNOWN_INDEX: u8 = u8::MAX;

struct Peer {
    slot: Slot,
    index: Option<u8>,
    has_welcomed: bool,
    takes_rings: bool,
}

/// What the engine must hear of.
pub(crate) enum Tidings<'a> {
    /// The member has dealt with it.
    Settled,
    Packet(Envelope, &'a [u8]),
    Xrc(Slot, &'a [u8]),
    TakesRings(PeerId, Slot),
    /// With no file if we had no descriptor left for it.
    Ring(PeerId, Option<File>),
    RingRefused(PeerId),
    WantsStatus(PeerId),
    Left(PeerId, Slot),
}

pub(crate) struct Member {
    /// Only the CM needs it, and it needs `/proc`.
    pub ports: Option<Ports>,
    mesh: Mesh,
    udp_port: u16,
    takes_rings: bool,
    /// One member of a process is enough for that.
    holds_sockets: bool,
    /// Missing only while we join.
    socket: Option<Receiver>,
    index: Option<u8>,
    peers: BTreeMap<PeerId, Peer>,
    /// Other slots' sockets, which we keep open so that ours keeps its index.
    held: BTreeMap<Slot, Private<OwnedFd>>,
    /// Who else holds one. A slot's owner may have ended before it could hand us its own.
    offered: BTreeMap<Slot, PeerId>,
    departed: BTreeSet<Slot>,
    search: Search,
    is_searching: bool,
    search_at: Option<Instant>,
}

impl Member {
    pub fn slot(&self) -> Slot {
        self.mesh.slot
    }

    fn header(&self, kind: u8) -> Header {
        Header {
            kind,
            slot: self.slot().0,
            index: self.index.unwrap_or(UNKNOWN_INDEX),
            takes_rings: self.takes_rings.into(),
        }
    }

    fn tell(&self, peer: PeerId, kind: u8, fd: Option<BorrowedFd>) {
        self.tell_with(peer, kind, &[], fd);
    }

    fn tell_with(&self, peer: PeerId, kind: u8, body: &[u8], fd: Option<BorrowedFd>) {
        let header = self.header(kind);
        let parts = [header.as_bytes(), body].map(IoSlice::new);
        // The kernel limits a user's descriptors in flight, and the words matter more.
        if !self.mesh.send(peer, &parts, fd) && fd.is_some() {
            self.mesh.send(peer, &parts, None);
        }
    }

    /// `None` if there is no news. The buffer needs `MAX_MESSAGE_LEN` bytes.
    pub fn next_tidings<'a>(&mut self, buffer: &'a mut [u8], now: Instant) -> Option<Tidings<'a>> {
        let tidings = match self.mesh.next_news(buffer)? {
            News::Left(peer) => self.note_departure(peer, now),
            News::Message { from, len, fd } => self.read_message(from, &buffer[..len], fd, now),
        };
        Some(tidings.unwrap_or(Tidings::Settled))
    }

    fn note_departure(&mut self, peer: PeerId, now: Instant) -> Option<Tidings<'static>> {
        let slot = self.peers.remove(&peer)?.slot;
        self.departed.insert(slot);
        self.steer();
        self.doubt_index(now);
        Some(Tidings::Left(peer, slot))
    }

    fn read_message<'a>(
        &mut self,
        from: PeerId,
        bytes: &'a [u8],
        fd: Option<OwnedFd>,
        now: Instant,
    ) -> Option<Tidings<'a>> {
        let (header, body) = Header::read_from_prefix(bytes).ok()?;
        match header.kind {
            kind::PACKET => {
                let (passed, packet) = PassedEnvelope::read_from_prefix(body).ok()?;
                self.doubt_index(now);
                Some(Tidings::Packet(passed.open(self.udp_port), packet))
            }
            kind::XRC => Some(Tidings::Xrc(Slot(header.slot), body)),
            kind::RING => Some(Tidings::Ring(from, fd.map(File::from))),
            kind::RING_REFUSED => Some(Tidings::RingRefused(from)),
            kind::STATUS => Some(Tidings::WantsStatus(from)),
            kind::BELL => None,
            _ => {
                self.handle_seating(from, &header, body, fd.map(Private::new), now);
                (self.takes_rings && self.peers[&from].takes_rings)
                    .then_some(Tidings::TakesRings(from, Slot(header.slot)))
            }
        }
    }

    /// Returns whether another process has the slot. One that is stopped may lose the packet.
    pub fn pass_on(&self, slot: Slot, envelope: &Envelope, bytes: &[u8]) -> bool {
        let passed = PassedEnvelope::new(envelope);
        self.tell_slot(slot, kind::PACKET, passed.as_bytes(), bytes)
            .is_some()
    }

    /// Returns whether the slot's queue took it, or `None` if no other process has the slot.
    pub fn tell_of_xrc(&self, slot: Slot, note: &[u8], packet: &[u8]) -> Option<bool> {
        self.tell_slot(slot, kind::XRC, note, packet)
    }

    fn tell_slot(&self, slot: Slot, kind: u8, preface: &[u8], packet: &[u8]) -> Option<bool> {
        let (&owner, _) = self.peers.iter().find(|(_, peer)| peer.slot == slot)?;
        let header = self.header(kind);
        Some(self.mesh.send(
            owner,
            &[header.as_bytes(), preface, packet].map(IoSlice::new),
            None,
        ))
    }

    /// The slots that the same-host link may reach, each with its member unless that is ourselves.
    pub fn ring_takers(&self) -> impl Iterator<Item = (Slot, Option<PeerId>)> {
        let others = self.peers.iter().filter(|(_, peer)| peer.takes_rings);
        let all = others
            .map(|(&id, peer)| (peer.slot, Some(id)))
            .chain([(self.slot(), None)]);
        all.filter(|_| self.takes_rings)
    }

    /// Returns whether it is on its way.
    pub fn offer_ring(&self, to: PeerId, ring: BorrowedFd) -> bool {
        self.mesh.send(
            to,
            &[IoSlice::new(self.header(kind::RING).as_bytes())],
            Some(ring),
        )
    }

    pub fn refuse_ring(&self, of: PeerId) {
        self.tell(of, kind::RING_REFUSED, None);
    }

    pub fn ring_bell(&self, of: PeerId) {
        self.tell(of, kind::BELL, None);
    }

    pub fn has_departed(&self, slot: Slot) -> bool {
        self.departed.contains(&slot)
    }

    pub fn send_status(&self, to: PeerId, status: BorrowedFd) {
        self.tell(to, kind::STATUS, Some(status));
    }

    pub fn other_slots(&self) -> BTreeSet<Slot> {
        self.peers.values().map(|peer| peer.slot).collect()
    }
}

/// Readable when there is news.
impl AsFd for Member {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.mesh.as_fd()
    }
}
