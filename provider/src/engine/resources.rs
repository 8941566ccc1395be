//! All that QPs share, which is the transport's [`Host`].

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rxe_rs_packet::{Gid, Headers, Packet, Qpn, cnp, icrc};
use rxe_rs_transport::{
    Attributes, Completion, Counter, CqId, Fault, Host, Incident, Pacer, Path, QpEvent,
    ReceiveQueue, Route, SrqId, Window, XrcQueue,
};
use slab::Slab;

use super::Completions;
use super::tap::Tap;
use crate::explain::{Kind, Reach, Weight, explain};
use crate::link::{Addresses, Outbox, Outlets, SendError, Senders};
use crate::memory::{RegionCache, Regions};
use crate::sharing::Slot;
use crate::status::ObjectCounts;
use crate::{AsyncEvent, AsyncEventKind, EventQueue, Milestone, Settings};

/// Where an object's async events go.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub events: Arc<EventQueue<AsyncEvent>>,
    pub tag: u64,
}

impl Owner {
    pub fn raise(&self, kind: AsyncEventKind) {
        self.events.push(AsyncEvent {
            kind,
            tag: self.tag,
        });
    }

    pub fn withdraw(&self, is_its_kind: impl Fn(AsyncEventKind) -> bool) {
        self.events
            .withdraw(|event| event.tag == self.tag && is_its_kind(event.kind));
    }
}

pub(crate) struct Srq {
    pub queue: ReceiveQueue,
    pub owner: Owner,
    /// Falling below this raises one event. 0 is unarmed.
    pub limit: u32,
    pub xrc: Option<XrcBinding>,
}

#[derive(Clone, Copy)]
pub(crate) struct XrcBinding {
    pub domain: u32,
    pub pd: u32,
    pub cq: CqId,
    pub slot: Slot,
}

impl Srq {
    /// Its slot is in it, so that an XRC target can tell whose SRQ a request names.
    pub fn number(id: SrqId, slot: Slot) -> u32 {
        slot.qpn(id.0 as u16).get()
    }

    pub fn check_limit(&mut self) {
        if self.queue.len() < self.limit as usize {
            self.limit = 0;
            self.owner.raise(AsyncEventKind::SrqLimit);
        }
    }
}

/// One receiving socket, as far as we can tell from its address and QP numbers.
pub(super) struct Peer {
    key: (Gid, Slot),
    users: usize,
    pub window: Window,
    /// The QPs that wait for the window, in order.
    pub waiters: VecDeque<Qpn>,
}

pub(super) enum Raised {
    Event(QpEvent),
    Incident(Incident),
}

pub(crate) struct Resources {
    pub now: Instant,

    pub regions: RegionCache,
    /// By the device's numbers, those that this lane's QPs have used.
    pub cqs: Vec<Option<Arc<Completions>>>,
    pub srqs: Slab<Srq>,
    pub counters: [u64; Counter::NAMES.len()],
    pub(super) outbox: Outbox,
    pub(super) outlets: Outlets,
    /// The latest for each of a few hosts, with its time.
    send_errors: VecDeque<(Instant, SendError)>,
    /// How many QPs there are to each host.
    pub(super) connections: BTreeMap<Gid, usize>,
    pub(super) connections_changed: bool,
    pub(super) peers: Slab<Peer>,
    routes: FxHashMap<(Gid, Slot), Route>,
    pacer: Pacer,
    pub(super) socket_buffer: usize,
    /// Events of the QP that is running.
    pub(super) raised: Vec<Raised>,
    pub(super) inbound_flow: icrc::Flow,
    pub(super) running: Qpn,
    pub(super) tap: Option<Box<Tap>>,
    /// How many completions there have been.
    pub(super) completed: u64,
    /// The device's, in its first lane.
    pub(super) counts: Option<Arc<ObjectCounts>>,
}

impl Resources {
    pub fn new(settings: &Settings, addresses: Addresses, regions: Arc<Mutex<Regions>>) -> Self {
        let senders = Senders::new(settings.udp_port, settings.socket_buffer, addresses);
        let (now, socket_buffer) = (Instant::now(), settings.socket_buffer as usize);
        Self {
            now,
            regions: RegionCache::new(regions),
            cqs: Vec::new(),
            outlets: Outlets::default(),
            connections: BTreeMap::new(),
            connections_changed: false,
            srqs: Slab::new(),
            counters: [0; _],
            outbox: Outbox::new(senders, settings.gso),
            send_errors: VecDeque::new(),
            peers: Slab::new(),
            routes: FxHashMap::default(),
            pacer: Pacer::new(socket_buffer, now),
            socket_buffer,
            raised: Vec::new(),
            inbound_flow: icrc::Flow::default(),
            running: Qpn::default(),
            tap: None,
            completed: 0,
            counts: None,
        }
    }

    pub fn with_counts(self, counts: Option<Arc<ObjectCounts>>) -> Self {
        Self { counts, ..self }
    }

    /// Peers are taken to have been granted the socket buffer that we were.
    pub(super) fn connect(&mut self, socket_buffer: usize) {
        self.outbox.open();
        self.outbox.senders.open_first();
        self.socket_buffer = socket_buffer;
        self.pacer = Pacer::new(socket_buffer, self.now);
    }

    #[inline]
    pub(super) fn addresses(&self) -> &Addresses {
        &self.outbox.senders.addresses
    }

    /// Whether packets for this QP take the same-host link.
    #[inline]
    fn is_by_ring(&mut self, destination: Gid, dest_qp: Qpn) -> bool {
        self.addresses().have(destination) && self.outlets.reach(dest_qp)
    }

    pub(super) fn reach(&self, path: &Path) -> Reach<'_> {
        // An older error may have been mended since. No retry waits longer for its answer.
        const RECENT: Duration = Duration::from_secs(10);
        let mut errors = self.send_errors.iter();
        let latest = errors.find(|(_, error)| error.path.destination == path.destination);
        Reach {
            port: self.addresses().port_of(path),
            path: *path,
            udp_port: self.outbox.senders.udp_port,
            error: latest
                .filter(|(at, _)| self.now < *at + RECENT)
                .map(|it| it.1),
        }
    }

    #[cold]
    pub(super) fn take_send_errors(&mut self) {
        const MOST_HOSTS: usize = 64;
        for error in std::mem::take(&mut self.outbox.errors) {
            self.counters[Counter::SendError as usize] += u64::from(error.packets);
            (self.send_errors).retain(|(_, old)| old.path.destination != error.path.destination);
            self.send_errors.push_front((self.now, error));
            self.send_errors.truncate(MOST_HOSTS);
            let text = || self.reach(&error.path).obstacle().unwrap_or_default();
            explain(Weight::Mistake, Kind::new("send error", error.errno), text);
        }
    }

    #[inline]
    pub(super) fn cq(&self, id: CqId) -> &Completions {
        self.cqs[id.0].as_ref().expect("a CQ outlives its QPs")
    }

    pub fn add_cq(&mut self, id: CqId, completions: &Arc<Completions>) {
        self.cqs.resize(self.cqs.len().max(id.0 + 1), None);
        self.cqs[id.0] = Some(completions.clone());
    }

    #[inline]
    pub(super) fn count_received(&mut self, packet: &Packet) {
        self.count(Counter::Received);
        self.counters[Counter::ReceivedBytes as usize] += packet.wire_len() as u64;
    }

    pub(super) fn count_connection(&mut self, host: Gid, change: isize) {
        let count = self.connections.entry(host).or_default();
        self.connections_changed |= *count == 0;
        *count = count.wrapping_add_signed(change);
        if *count == 0 {
            self.connections.remove(&host);
            self.connections_changed = true;
        }
    }

    /// Queues a packet on the link that reaches its QP. `build` writes all of it but the ICRC.
    #[inline]
    pub(super) fn push(
        &mut self,
        path: &Path,
        dest_qp: Qpn,
        len: usize,
        build: impl FnOnce(&RegionCache, &mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        match self.tap {
            None => self.push_untapped(path, dest_qp, len, None, build),
            Some(_) => self.push_tapped(path, (self.running, dest_qp), len, build),
        }
    }

    /// A packet that is to be damaged goes by UDP, where it has an ICRC.
    #[inline]
    pub(super) fn push_untapped(
        &mut self,
        path: &Path,
        dest_qp: Qpn,
        len: usize,
        damage: Option<u32>,
        build: impl FnOnce(&RegionCache, &mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let is_by_ring = damage.is_none() && self.is_by_ring(path.destination, dest_qp);
        let build = |packet: &mut [u8]| build(&self.regions, packet);
        if is_by_ring {
            let was_taken = self.outlets.push(path, dest_qp, len, build)?;
            self.counters[Counter::SentBytes as usize] += len as u64;
            self.count(if was_taken {
                Counter::LocalSent
            } else {
                Counter::LocalOverflow
            });
        } else {
            self.outbox.push(path, dest_qp, len, damage, build)?;
        }
        self.count(Counter::Sent);
        Ok(())
    }

    /// Sends a QP's peer a CNP.
    #[cold]
    pub(super) fn send_notice(&mut self, attributes: &Attributes) {
        if self.room() != 0 {
            self.count(Counter::CnpSent);
            let _ = self.push(
                &attributes.path,
                attributes.dest_qp,
                cnp::LEN,
                |_, packet| {
                    packet.copy_from_slice(&cnp::build(attributes.dest_qp));
                    Ok(())
                },
            );
        }
    }

    pub(super) fn join_route(&mut self, destination: Gid, dest_qp: Qpn) -> Route {
        let key = (destination, Slot::of(dest_qp));
        let is_by_ring = self.is_by_ring(destination, dest_qp);
        let route = *self.routes.entry(key).or_insert_with(|| {
            let window = Window::new(match is_by_ring {
                true => Outlets::BUFFER,
                false => self.socket_buffer,
            });
            Route(self.peers.insert(Peer {
                key,
                users: 0,
                window,
                waiters: VecDeque::new(),
            }))
        });
        self.peers[route.0].users += 1;
        route
    }

    pub(super) fn leave_route(&mut self, route: Route, qpn: Qpn) {
        let peer = &mut self.peers[route.0];
        peer.waiters.retain(|&waiter| waiter != qpn);
        peer.users -= 1;
        if peer.users == 0 {
            self.routes.remove(&self.peers.remove(route.0).key);
        }
    }
}

impl Host for Resources {
    type Memory = RegionCache;

    fn now(&self) -> Instant {
        self.now
    }

    fn memory(&self) -> &RegionCache {
        &self.regions
    }

    fn memory_mut(&mut self) -> &mut RegionCache {
        &mut self.regions
    }

    #[inline]
    fn room(&self) -> usize {
        self.outbox.room()
    }

    #[inline]
    fn send(
        &mut self,
        path: &Path,
        headers: &Headers,
        fill: impl FnOnce(&RegionCache, &mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        Milestone::SentPacket.reach();
        let mut path = *path;
        if headers.opcode().service.is_reliable() {
            path.traffic_class = path.traffic_class & !cnp::ECN_BITS | cnp::ECN_CAPABLE;
        }
        self.push(
            &path,
            headers.dest_qp(),
            headers.packet_len(),
            |regions, packet| fill(regions, headers.emit(packet)),
        )
    }

    fn window(&mut self, route: Route) -> &mut Window {
        &mut self.peers[route.0].window
    }

    fn pace(&mut self, path: &Path, dest_qp: Qpn, cost: u64) -> Result<(), Instant> {
        const FULL_RING_PAUSE: Duration = Duration::from_micros(200);
        match self.addresses().have(path.destination) && self.outlets.is_behind(dest_qp, self.now) {
            true => Err(self.now + FULL_RING_PAUSE),
            false => self.pacer.spend(cost, self.now),
        }
    }

    fn complete(&mut self, cq: CqId, completion: &Completion) -> u64 {
        self.completed += 1;
        self.cq(cq).push(completion).unwrap_or_else(|| {
            self.raise(QpEvent::Fatal);
            u64::MAX
        })
    }

    fn polled(&self, cq: CqId) -> u64 {
        self.cq(cq).polled()
    }

    fn shared_queue(&mut self, srq: SrqId) -> &mut ReceiveQueue {
        &mut self.srqs[srq.0].queue
    }

    fn xrc_queue(&self, xrc_domain: u32, number: u32) -> Option<XrcQueue> {
        let srq = SrqId(usize::from(number as u16));
        let XrcBinding {
            domain,
            pd,
            cq,
            slot,
        } = self.srqs.get(srq.0)?.xrc?;
        (domain == xrc_domain && Srq::number(srq, slot) == number).then_some(XrcQueue {
            srq,
            pd,
            cq,
        })
    }

    fn raise(&mut self, event: QpEvent) {
        self.raised.push(Raised::Event(event));
    }

    fn report(&mut self, incident: Incident) {
        self.raised.push(Raised::Incident(incident));
    }

    fn count(&mut self, counter: Counter) {
        self.counters[counter as usize] += 1;
    }
}
