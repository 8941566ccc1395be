//! A lane's queues of packets to send: a ring for each slot of this host, and an outbox for UDP.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rxe_rs_os::Milestone;
use rxe_rs_os::log::{Kind, Weight, defer_slow};
use rxe_rs_packet::mad::QP1;
use rxe_rs_packet::{Bth, Credit, Envelope, Gid, Packet, Qpn, cnp, icrc};
use rxe_rs_settings::{Direction, Settings};
use rxe_rs_transport::{Counter, Fault, Mark, Pacer, Path, next_look};

use crate::capture::Capture;
use crate::faults::rules::Faults;
use crate::interface::{
    Build, Fate, Ledger, Link, Origin, Outbound, Sink, Transit, copy_of, envelope_of,
};
use crate::local::outlets::Outlets;
use crate::port::addresses::Addresses;
use crate::reach::{Reach, SendError};
use crate::slot::Slot;
use crate::udp::outbox::Outbox;
use crate::udp::senders::{Flow, Senders};
use crate::wrappers::Wrappers;

pub struct Egress {
    pub(crate) queues: Queues,
    wrappers: Option<Box<Wrappers>>,
    /// The packet that is passing them.
    scratch: Vec<u8>,
    /// Peers are taken to have been granted the socket buffer that we were.
    socket_buffer: usize,
    pacers: FxHashMap<(Gid, Slot), Pacer>,
    /// The latest for each of a few hosts, with its time.
    send_errors: VecDeque<(Instant, SendError)>,
}

pub(crate) struct Queues {
    pub outbox: Outbox,
    pub outlets: Outlets,
}

#[inline]
fn payload_of_middle(len: usize) -> usize {
    len.saturating_sub(Bth::LEN + icrc::LEN)
}

impl Queues {
    #[inline]
    fn is_by_ring(&mut self, destination: Gid, qpn: Qpn) -> bool {
        self.outbox.senders.addresses.have(destination) && self.outlets.reach(qpn)
    }

    /// A packet that is to be damaged goes by UDP, where it has an ICRC.
    #[inline]
    fn push(
        &mut self,
        packet: Outbound,
        damage: Option<u32>,
        ledger: &mut Ledger,
        build: impl Build,
    ) -> Result<(), Fault> {
        let Outbound {
            path,
            dest_qp,
            len,
            count,
            ..
        } = packet;
        if damage.is_none() && self.is_by_ring(path.destination, dest_qp) {
            let joined = len + usize::from(count - 1) * payload_of_middle(len);
            match (self.outlets).push(path, dest_qp, joined, count, |to| build(to, None))? {
                true => ledger.add(Counter::LocalSent, count.into()),
                false => ledger.add(Counter::LocalOverflow, count.into()),
            }
            ledger.add(Counter::SentBytes, len as u64 * u64::from(count));
        } else {
            self.outbox.push(packet, damage, build)?;
        }
        ledger.add(Counter::Sent, count.into());
        Ok(())
    }
}

/// The queues, as the sink that the wrappers end in.
struct Queueing<'a> {
    queues: &'a mut Queues,
    ledger: &'a mut Ledger,
    /// The QP that is sending, which is not that of a delayed packet.
    running: Qpn,
}

impl Sink for Queueing<'_> {
    fn take(&mut self, transit: &mut Transit, packet: &[u8]) -> Fate {
        let Envelope {
            source,
            destination,
            traffic_class,
            hop_limit,
            ..
        } = transit.envelope;
        let outbound = Outbound {
            path: &Path {
                source,
                destination,
                traffic_class,
                hop_limit,
            },
            source_qp: transit.source_qp,
            dest_qp: destination_qp(packet).unwrap_or_default(),
            len: packet.len(),
            count: 1,
        };
        let _ = self
            .queues
            .push(outbound, transit.damage, self.ledger, copy_of(packet));
        Fate::Settled
    }

    fn own_qp(&self, _: &[u8]) -> Option<Qpn> {
        Some(self.running)
    }

    fn fail_qp(&mut self, _: Qpn) {
        self.ledger.fails_sender = true;
    }

    fn ledger(&mut self) -> &mut Ledger {
        self.ledger
    }
}

/// `None` unless it is a packet of the transport, or a CNP.
pub fn destination_qp(packet: &[u8]) -> Option<Qpn> {
    let parsed = Packet::parse(packet).ok();
    parsed
        .map(|it| it.bth.dest_qp())
        .or_else(|| cnp::parse(packet))
}

impl Egress {
    /// It has no room and no descriptor until [`Self::open`].
    pub fn new(settings: &Settings, addresses: Addresses) -> Self {
        let senders = Senders::new(settings.udp_port, settings.socket_buffer, addresses);
        Self {
            queues: Queues {
                outbox: Outbox::new(senders, settings.gso),
                outlets: Outlets::default(),
            },
            wrappers: None,
            scratch: Vec::new(),
            socket_buffer: settings.socket_buffer as usize,
            pacers: FxHashMap::default(),
            send_errors: VecDeque::new(),
        }
    }

    pub fn open(&mut self, capture: Option<Capture>, socket_buffer: usize) {
        self.refresh_addresses();
        self.queues.outbox.open();
        self.queues.outbox.senders.open_first();
        self.wrappers = Wrappers::new(capture, Direction::Out);
        self.socket_buffer = socket_buffer;
    }

    /// Call it whenever they have changed.
    pub fn follow(&mut self, faults: &Arc<Faults>) {
        Wrappers::follow(&mut self.wrappers, faults, Direction::Out);
    }

    #[inline]
    pub fn addresses(&self) -> &Addresses {
        &self.queues.outbox.senders.addresses
    }

    #[inline]
    pub fn refresh_addresses(&mut self) {
        self.queues.outbox.senders.addresses.refresh();
    }

    pub fn outlets(&mut self) -> &mut Outlets {
        &mut self.queues.outlets
    }

    /// See [`Outbox::merge_flows`].
    #[inline]
    pub fn merge_flows(&mut self) {
        self.queues.outbox.merge_flows();
    }

    pub fn take_credit(&mut self, source: Gid, credit: Credit) {
        if let Some(pacer) = self.pacers.get_mut(&(source, Slot::of(credit.receiver))) {
            pacer.take_credit((credit.sender, credit.psn), credit.bytes.into());
        }
    }

    /// Whether packets wait for a socket. After a send, that means that the socket is full.
    #[inline]
    pub fn has_datagrams(&self) -> bool {
        !self.queues.outbox.is_empty()
    }

    /// Whether a send may have anything to do.
    #[inline]
    pub fn needs_send(&self) -> bool {
        self.has_unsent() || self.wrappers.is_some()
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.has_datagrams() || self.queues.outlets.need_flush()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        /// How soon to try a full socket again.
        const FULL_SOCKET_PAUSE: Duration = Duration::from_micros(200);
        match (self.queues.outlets.need_flush(), self.has_datagrams()) {
            (true, _) => Some(now),
            (_, true) => Some(now + FULL_SOCKET_PAUSE),
            _ => self.wrappers.as_ref()?.deadline(),
        }
    }

    /// Queues the packets that a fault has held back for long enough.
    #[inline]
    pub fn release_delayed(&mut self, ledger: &mut Ledger) {
        if let Some(wrappers) = &mut self.wrappers {
            let mut next = Queueing {
                queues: &mut self.queues,
                ledger,
                running: Qpn::default(),
            };
            while next.queues.outbox.room() != 0 && wrappers.release(&mut next) {}
        }
    }

    #[cold]
    pub(crate) fn take_send_errors(&mut self, ledger: &mut Ledger) {
        const MOST_HOSTS: usize = 64;
        for error in std::mem::take(&mut self.queues.outbox.errors) {
            ledger.add(Counter::SendError, error.packets.into());
            (self.send_errors).retain(|(_, old)| old.path.destination != error.path.destination);
            self.send_errors.push_front((ledger.now, error));
            self.send_errors.truncate(MOST_HOSTS);
            defer_slow(
                Weight::Mistake,
                Kind::new("send error", error.errno),
                || {
                    let reach = self.reach(&error.path, ledger.now);
                    (
                        move || reach.and_then(|reach| reach.obstacle()).unwrap_or_default(),
                        None,
                    )
                },
            );
        }
    }
}

impl Link for Egress {
    #[inline]
    fn room(&self) -> usize {
        self.queues.outbox.room()
    }

    #[inline]
    fn admit_acks(&mut self) {
        self.queues.outbox.admit_acks();
    }

    #[inline]
    fn push(
        &mut self,
        packet: Outbound,
        ledger: &mut Ledger,
        build: impl Build,
    ) -> Result<(), Fault> {
        if packet.source_qp != QP1 {
            Milestone::SentPacket.reach();
        }
        let Some(wrappers) = &mut self.wrappers else {
            return self.queues.push(packet, None, ledger, build);
        };
        self.scratch.resize(packet.len, 0);
        build(&mut self.scratch, None)?;
        let envelope = match wrappers.has_capture() {
            true => (self.queues.outbox)
                .envelope_for(packet.path, Flow::between(packet.source_qp, packet.dest_qp)),
            false => envelope_of(packet.path, 0, 0),
        };
        let mut next = Queueing {
            queues: &mut self.queues,
            ledger,
            running: packet.source_qp,
        };
        let mut transit = Transit::new(envelope, Origin::Memory);
        transit.source_qp = packet.source_qp;
        wrappers.pass(&mut transit, &self.scratch, &mut next);
        Ok(())
    }

    fn is_on_this_host(&self, destination: Gid) -> bool {
        self.addresses().have(destination)
    }

    fn buffer_of(&mut self, destination: Gid, qpn: Qpn) -> usize {
        match self.queues.is_by_ring(destination, qpn) {
            true => Outlets::BUFFER,
            false => self.socket_buffer,
        }
    }

    fn pace(
        &mut self,
        (destination, qpn): (Gid, Qpn),
        mark: Mark,
        cost: u64,
        now: Instant,
    ) -> Result<bool, Instant> {
        if self.addresses().have(destination)
            && let Some(since) = self.queues.outlets.behind_since(qpn, now)
        {
            return Err(next_look(since, now));
        }
        if self.pacers.len() == self.pacers.capacity() {
            self.pacers.retain(|_, pacer| !pacer.is_idle(now));
            self.pacers.reserve(self.pacers.len() + 2);
        }
        // A group has many receivers, and a MAD is not for a lane.
        let mark = (!destination.is_multicast() && qpn != QP1).then_some(mark);
        let pacer = self.pacers.entry((destination, Slot::of(qpn)));
        pacer
            .or_insert_with(|| Pacer::new(self.socket_buffer, now))
            .spend(cost, mark, now)
    }

    #[inline]
    fn room_at(&mut self, qpn: Qpn) -> usize {
        self.queues.outlets.room(qpn)
    }

    #[inline]
    fn room_for_run(&mut self, packet: Outbound) -> usize {
        let queues = &mut self.queues;
        if self.wrappers.is_some() {
            0
        } else if queues.is_by_ring(packet.path.destination, packet.dest_qp) {
            queues.outlets.room_for_run(packet.dest_qp) / payload_of_middle(packet.len)
        } else {
            queues.outbox.room_for_run(packet)
        }
    }

    fn unread(&mut self, destination: Gid, qpn: Qpn) -> Option<Range<u64>> {
        self.addresses()
            .have(destination)
            .then(|| self.queues.outlets.unread(qpn))?
    }

    fn reach(&self, path: &Path, now: Instant) -> Option<Reach> {
        // The cause of an older error may have been mended since.
        const RECENT: Duration = Duration::from_secs(10);
        let mut errors = self.send_errors.iter();
        let latest = errors.find(|(_, error)| error.path.destination == path.destination);
        Some(Reach {
            port: self.addresses().port_of(path).clone(),
            path: *path,
            udp_port: self.queues.outbox.senders.udp_port,
            error: latest.filter(|(at, _)| now < *at + RECENT).map(|it| it.1),
        })
    }
}
