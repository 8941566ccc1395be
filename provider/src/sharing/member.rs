//! One process's part in sharing the port: what it tells the others, and what it knows of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::RecvFlags;
use rxe_rs_packet::{Envelope, Gid, Packet};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::mesh::{MAX_MESSAGE_LEN, Mesh, News, PeerId};
use super::steering::{MOST_LISTENERS, Search, steer};
use super::{Ports, Slot};
use crate::link::{Receiver, bind_receiver};
use crate::system::{self, Private};
use crate::{Error, LocalLink, Settings};

/// How long a newcomer waits for members that may be stopped.
const GREETING_TIME: Duration = Duration::from_millis(100);
/// A dead process's sockets close some time after its connections do.
const SETTLING_TIME: Duration = Duration::from_millis(100);
const UNKNOWN_INDEX: u8 = u8::MAX;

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
struct Header {
    kind: u8,
    slot: u8,
    index: u8,
    takes_rings: u8,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PassedEnvelope {
    addresses: [[u8; 16]; 2],
    source_port: u16,
    traffic_class: u8,
    hop_limit: u8,
}

struct Peer {
    slot: Slot,
    index: Option<u8>,
    has_welcomed: bool,
    takes_rings: bool,
}

/// What the engine must hear of.
pub(crate) enum Tidings<'a> {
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
    pub fn join(settings: &Settings, holds_sockets: bool) -> Result<(Self, Receiver), Error> {
        let mesh = Mesh::claim(settings.udp_port)?;
        let mut member = Self {
            ports: Ports::open(settings.udp_port, mesh.slot).ok(),
            mesh,
            udp_port: settings.udp_port,
            takes_rings: settings.local_link == LocalLink::SharedMemory,
            holds_sockets,
            socket: None,
            index: None,
            peers: BTreeMap::new(),
            held: BTreeMap::new(),
            offered: BTreeMap::new(),
            departed: BTreeSet::new(),
            search: Search {
                nonce: system::random(),
            },
            is_searching: false,
            search_at: None,
        };
        let is_alone = member.greet()?;
        member.ask_for_sockets();
        let socket = match member.held.remove(&member.slot()) {
            Some(inherited) => Private::new(inherited.try_clone()?.into()),
            None => bind_receiver(settings)?,
        };
        socket.set_recv_buffer_size(settings.socket_buffer as usize)?;
        let socket = Arc::new(socket);
        member.socket = Some(socket.clone());
        member.steer();
        member.index = member.find_first_index(&socket, is_alone);
        member.steer();
        for &peer in member.peers.keys() {
            member.tell(peer, kind::SEAT, Some(socket.as_fd()));
        }
        Ok((member, socket))
    }

    /// Returns whether nobody else is there.
    fn greet(&mut self) -> Result<bool, Error> {
        for (peer, slot) in self.mesh.connect_to_all()? {
            self.peers.insert(
                peer,
                Peer {
                    slot,
                    index: None,
                    has_welcomed: false,
                    takes_rings: false,
                },
            );
            self.tell(peer, kind::HELLO, None);
        }
        let is_alone = self.peers.is_empty();
        let deadline = Instant::now() + GREETING_TIME;
        while self.peers.values().any(|peer| !peer.has_welcomed) {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                break;
            };
            let _ = poll(
                &mut [PollFd::new(&self.mesh, PollFlags::IN)],
                Timespec::try_from(left).ok().as_ref(),
            );
            self.handle_news(Instant::now(), |_, _| {});
        }
        Ok(is_alone)
    }

    /// One that we lacked would close with its last holder, and that renumbers the newest.
    fn ask_for_sockets(&mut self) {
        for (slot, holder) in std::mem::take(&mut self.offered) {
            if self.holds_sockets && slot != self.slot() && !self.held.contains_key(&slot) {
                self.tell_with(holder, kind::SOCKET_WANTED, &[slot.0], None);
            }
        }
    }

    /// Loopback delivers during the send, so each probe is looked for at once, and none goes
    /// astray. Whatever else is in the socket was for the slot's last owner.
    fn find_first_index(&mut self, socket: &Receiver, is_alone: bool) -> Option<u8> {
        if is_alone {
            return Some(0);
        }
        let mut buffer = [0; 64];
        let mut drain = |search: Search| {
            let arrivals = std::iter::from_fn(|| {
                let (len, _) =
                    rustix::net::recv(&***socket, &mut buffer, RecvFlags::DONTWAIT).ok()?;
                Some(
                    Packet::parse(&buffer[..len])
                        .ok()
                        .and_then(|packet| search.found(&packet)),
                )
            });
            arrivals.take(1 << 16).flatten().min()
        };
        drain(self.search);
        for index in 0..UNKNOWN_INDEX {
            self.search.send_probe(socket, self.udp_port, index).ok()?;
            if let Some(found) = drain(self.search) {
                return Some(found);
            }
        }
        None
    }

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

    /// Any member may write the group's program, so each makes sure that what it wrote still holds.
    fn steer(&self) {
        const MOST_TRIES: usize = 4;
        let Some(socket) = &self.socket else { return };
        self.ports
            .iter()
            .zip(self.index)
            .for_each(|(ports, index)| ports.set_index(index));
        let read = || {
            let told = self
                .peers
                .values()
                .filter_map(|peer| Some((peer.slot, peer.index?)));
            let indices: BTreeMap<_, _> = told
                .chain(self.ports.iter().flat_map(Ports::indices))
                .chain(self.index.map(|index| (self.slot(), index)))
                .collect();
            (
                indices,
                self.ports
                    .as_ref()
                    .map_or(Vec::new(), |ports| ports.listeners(MOST_LISTENERS)),
            )
        };
        let mut known = read();
        for _ in 0..MOST_TRIES {
            let (indices, listeners) = &known;
            let fallback = self.index.or(indices.values().next().copied());
            // Without a program, packets are passed on instead.
            let _ = steer(socket, indices.clone().into_iter(), listeners, fallback);
            if std::mem::replace(&mut known, read()) == known {
                return;
            }
        }
    }

    /// Takes a bounded amount of news.
    pub fn handle_news(&mut self, now: Instant, mut deliver: impl FnMut(&mut Self, Tidings)) {
        let mut buffer = [0; MAX_MESSAGE_LEN];
        for _ in 0..256 {
            match self.mesh.next_news(&mut buffer) {
                None => break,
                Some(News::Left(peer)) => {
                    let Some(left) = self.peers.remove(&peer) else {
                        continue;
                    };
                    self.departed.insert(left.slot);
                    self.steer();
                    deliver(self, Tidings::Left(peer, left.slot));
                    self.doubt_index(now + SETTLING_TIME);
                }
                Some(News::Message { from, len, fd }) => {
                    let Ok((header, body)) = Header::read_from_prefix(&buffer[..len]) else {
                        continue;
                    };
                    match (header.kind, PassedEnvelope::read_from_prefix(body)) {
                        (kind::PACKET, Ok((passed, packet))) => {
                            self.doubt_index(now + SETTLING_TIME);
                            deliver(self, Tidings::Packet(passed.open(self.udp_port), packet));
                        }
                        (kind::XRC, _) => deliver(self, Tidings::Xrc(Slot(header.slot), body)),
                        (kind::RING, _) => deliver(self, Tidings::Ring(from, fd.map(File::from))),
                        (kind::RING_REFUSED, _) => deliver(self, Tidings::RingRefused(from)),
                        (kind::STATUS, _) => deliver(self, Tidings::WantsStatus(from)),
                        (kind::BELL, _) => {}
                        _ => {
                            self.handle_message(from, &header, body, fd.map(Private::new), now);
                            if self.takes_rings && self.peers[&from].takes_rings {
                                deliver(self, Tidings::TakesRings(from, Slot(header.slot)));
                            }
                        }
                    }
                }
            }
        }
    }

    fn handle_message(
        &mut self,
        from: PeerId,
        header: &Header,
        body: &[u8],
        socket: Option<Private<OwnedFd>>,
        now: Instant,
    ) {
        let slot = Slot(header.slot);
        let peer = self.peers.entry(from).or_insert(Peer {
            slot,
            index: None,
            has_welcomed: true,
            takes_rings: false,
        });
        match header.kind {
            kind::HELLO => {
                if let Some(own) = &self.socket {
                    self.tell(from, kind::SEAT, Some(own.as_fd()));
                }
                self.tell_with(
                    from,
                    kind::WELCOME,
                    &Vec::from_iter(self.held.keys().map(|slot| slot.0)),
                    self.held.get(&slot).map(|held| held.as_fd()),
                );
            }
            kind::WELCOME => {
                peer.has_welcomed = true;
                if let Some(inherited) = socket.filter(|_| self.socket.is_none()) {
                    self.held.insert(self.slot(), inherited);
                }
                self.offered
                    .extend(body.iter().map(|&slot| (Slot(slot), from)));
                if self.socket.is_some() {
                    self.ask_for_sockets();
                }
            }
            kind::SOCKET_WANTED => {
                if let Some(held) = body.first().and_then(|&slot| self.held.get(&Slot(slot))) {
                    self.tell_with(from, kind::SOCKET, body, Some(held.as_fd()));
                }
            }
            kind::SOCKET => {
                if let Some((&slot, socket)) = body.first().zip(socket) {
                    self.held.entry(Slot(slot)).or_insert(socket);
                }
            }
            kind::SEAT => {
                peer.index = Some(header.index).filter(|&index| index != UNKNOWN_INDEX);
                peer.takes_rings = header.takes_rings != 0;
                let socket = socket.filter(|_| self.holds_sockets);
                let inode =
                    |socket: &OwnedFd| rustix::fs::fstat(socket).map(|status| status.st_ino);
                let new = socket.as_deref().map(inode);
                let old = socket.and_then(|socket| self.held.insert(slot, socket));
                if old.is_some_and(|old| Some(inode(&old)) != new) {
                    self.doubt_index(now + SETTLING_TIME);
                }
                // Otherwise the sender knew all that we do.
                if self.ports.is_none() {
                    self.steer();
                }
            }
            _ => {}
        }
    }

    /// Returns whether the packet is a probe, ours or another's.
    pub fn handle_probe(&mut self, packet: &Packet) -> bool {
        if let Some(index) = self.search.found(packet).filter(|_| self.is_searching) {
            self.is_searching = false;
            match self.index.replace(index) == Some(index) {
                true => self.steer(),
                false => self.announce(),
            }
        }
        Slot::of(packet.bth.dest_qp()) == Slot::PROBE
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

    /// Our index or our listeners have changed.
    pub fn announce(&self) {
        self.steer();
        self.peers
            .keys()
            .for_each(|&peer| self.tell(peer, kind::SEAT, None));
    }

    fn doubt_index(&mut self, at: Instant) {
        self.search_at.get_or_insert(at);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.search_at
    }

    pub fn handle_timer(&mut self, now: Instant) {
        let (Some(socket), Some(_)) = (&self.socket, self.search_at.take_if(|at| *at <= now))
        else {
            return;
        };
        // The dead one's locks may have outlasted its connections.
        self.steer();
        self.search.nonce = self.search.nonce.wrapping_add(1);
        self.is_searching = true;
        // An index only ever falls.
        let highest = self.index.unwrap_or(UNKNOWN_INDEX - 1);
        let _ = (0..=highest)
            .try_for_each(|index| self.search.send_probe(socket, self.udp_port, index));
    }
}

/// Readable when there is news.
impl AsFd for Member {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.mesh.as_fd()
    }
}

impl PassedEnvelope {
    fn new(envelope: &Envelope) -> Self {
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

    fn open(self, destination_port: u16) -> Envelope {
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
