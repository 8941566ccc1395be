//! How a member gets its socket, and keeps the group's steering true as others come and go.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::RecvFlags;
use rxe_rs_packet::Packet;

use super::{Member, Peer, UNKNOWN_INDEX};
use crate::link::{Receiver, bind_receiver};
use crate::sharing::mesh::{MAX_MESSAGE_LEN, Mesh, PeerId};
use crate::sharing::messages::{Header, kind};
use crate::sharing::steering::{MOST_LISTENERS, Search, steer};
use crate::sharing::{Ports, Slot};
use crate::system::{self, Private};
use crate::{Error, LocalLink, Settings};

/// How long a newcomer waits for members that may be stopped.
const GREETING_TIME: Duration = Duration::from_millis(100);
/// A dead process's sockets close some time after its connections do.
const SETTLING_TIME: Duration = Duration::from_millis(100);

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
        member.index = member.find_first_index(&socket).or(is_alone.then_some(0));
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
            self.next_tidings(&mut [0; MAX_MESSAGE_LEN], Instant::now());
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
    /// astray. Whatever else is in the socket was for the slot's last owner. Even a lone member
    /// must ask, since io_uring keeps a dead process's socket in the group for a time.
    fn find_first_index(&mut self, socket: &Receiver) -> Option<u8> {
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

    /// Any member may write the group's program, so each makes sure that what it wrote still holds.
    pub(super) fn steer(&self) {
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

    pub(super) fn handle_seating(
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
                    self.doubt_index(now);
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

    /// Our index or our listeners have changed.
    pub fn announce(&self) {
        self.steer();
        self.peers
            .keys()
            .for_each(|&peer| self.tell(peer, kind::SEAT, None));
    }

    pub(super) fn doubt_index(&mut self, now: Instant) {
        self.search_at.get_or_insert(now + SETTLING_TIME);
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
