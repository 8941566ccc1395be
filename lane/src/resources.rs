//! All that QPs share, which is the transport's [`Host`].

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use rxe_rs_link::{Ledger, Link, Outbound, Slot};
use rxe_rs_memory::{RegionCache, Regions};
use rxe_rs_os::Lock;
use rxe_rs_packet::icrc::PayloadSum;
use rxe_rs_packet::{Credit, Envelope, Gid, Headers, Psn, Qpn, cnp};
use rxe_rs_transport::{
    Attributes, Completion, Counter, CqId, Declined, DirectRequest, Fault, Host, Incident, Memory,
    Path, QpEvent, ReceiveQueue, Route, Source, SrqId, Window, XrcQueue,
};
use slab::Slab;

use crate::adversary::Adversary;
use crate::completions::{Completions, Waiter};
use crate::neighbours::{Neighbours, count_as_packets};
use crate::postings::Postings;
use crate::srq::{Srq, XrcBinding};

/// One receiving socket, as far as we can tell from its address and QP numbers.
pub struct Peer {
    key: (Gid, Slot),
    users: usize,
    pub window: Window,
    /// The QPs that wait for the window, in order.
    pub waiters: VecDeque<Qpn>,
}

pub enum Raised {
    Event(QpEvent),
    Incident(Incident),
}

pub struct Resources<L> {
    pub link: L,
    pub ledger: Ledger,
    pub regions: RegionCache,
    pub neighbours: Neighbours,
    /// By the device's numbers, those that this lane's QPs have used.
    cqs: Vec<Option<Arc<Completions>>>,
    pub waiter: Waiter,
    pub srqs: Slab<Srq>,
    /// How many completions there have been, and how many of them were of receives.
    pub completed: u64,
    pub messages: u64,
    /// Neither late ACKs nor direct access is allowed while something must see every packet.
    pub allows_shortcuts: bool,
    /// With `--backtrace` or an adversary.
    pub(crate) postings: Option<Box<Postings>>,
    pub adversary: Option<Box<Adversary>>,
    /// How many QPs there are to each host.
    connections: BTreeMap<Gid, usize>,
    connections_changed: bool,
    pub(crate) peers: Slab<Peer>,
    routes: FxHashMap<(Gid, Slot), Route>,
    /// The QP that has an input, and its events.
    pub(crate) running: Qpn,
    pub(crate) raised: Vec<Raised>,
}

impl<L: Link> Resources<L> {
    pub(crate) fn new(link: L, regions: Arc<Lock<Regions>>, now: Instant) -> Self {
        Self {
            link,
            ledger: Ledger::new(now),
            regions: RegionCache::new(regions),
            neighbours: Neighbours::default(),
            cqs: Vec::new(),
            waiter: Waiter::default(),
            srqs: Slab::new(),
            completed: 0,
            messages: 0,
            allows_shortcuts: false,
            postings: None,
            adversary: None,
            connections: BTreeMap::new(),
            connections_changed: false,
            peers: Slab::new(),
            routes: FxHashMap::default(),
            running: Qpn::default(),
            raised: Vec::new(),
        }
    }

    /// The hosts that QPs are connected to, if they have changed since the last call.
    #[inline]
    pub fn take_changed_hosts(&mut self) -> Option<impl Iterator<Item = Gid>> {
        std::mem::take(&mut self.connections_changed).then(|| self.connections.keys().copied())
    }

    #[inline]
    pub(crate) fn cq(&self, id: CqId) -> &Completions {
        self.cqs[id.0].as_ref().expect("a CQ outlives its QPs")
    }

    /// With `None`, the CQ has gone.
    pub fn set_cq(&mut self, id: CqId, completions: Option<Arc<Completions>>) {
        self.cqs.resize(self.cqs.len().max(id.0 + 1), None);
        self.cqs[id.0] = completions;
    }

    pub(crate) fn count_connection(&mut self, host: Gid, change: isize) {
        let count = self.connections.entry(host).or_default();
        self.connections_changed |= *count == 0;
        *count = count.wrapping_add_signed(change);
        if *count == 0 {
            self.connections.remove(&host);
            self.connections_changed = true;
        }
    }

    /// Queues a packet of the running QP. `build` is as [`rxe_rs_link::Build`].
    #[inline]
    fn push(
        &mut self,
        path: &Path,
        dest_qp: Qpn,
        (len, count): (usize, u8),
        build: impl FnOnce(
            &RegionCache,
            &mut [u8],
            Option<&mut Option<PayloadSum>>,
        ) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let packet = Outbound {
            path,
            source_qp: self.running,
            dest_qp,
            len,
            count,
        };
        (self.link).push(packet, &mut self.ledger, |bytes, sum| {
            build(&self.regions, bytes, sum)
        })?;
        if self.ledger.fails_sender {
            self.ledger.fails_sender = false;
            self.raise(QpEvent::Fatal);
        }
        Ok(())
    }

    /// Sends a QP's peer a CNP.
    #[cold]
    pub(crate) fn send_notice(&mut self, attributes: &Attributes) {
        if self.room() != 0 {
            self.count(Counter::CnpSent);
            let dest_qp = attributes.dest_qp;
            self.push_whole(&attributes.path, dest_qp, &cnp::build(dest_qp));
        }
    }

    /// Answers a packet that came in this envelope.
    pub(crate) fn send_credit(&mut self, credit: Credit, asked: &Envelope) {
        let path = Path {
            source: asked.destination,
            destination: asked.source,
            traffic_class: cnp::ECN_CAPABLE,
            ..Path::default()
        };
        if self.room() != 0 {
            self.push_whole(&path, credit.sender, &credit.build());
        }
    }

    fn push_whole(&mut self, path: &Path, dest_qp: Qpn, packet: &[u8]) {
        let _ = self.push(path, dest_qp, (packet.len(), 1), |_, to, _| {
            to.copy_from_slice(packet);
            Ok(())
        });
    }

    pub(crate) fn join_route(&mut self, destination: Gid, dest_qp: Qpn) -> Route {
        let key = (destination, Slot::of(dest_qp));
        let route = *self.routes.entry(key).or_insert_with(|| {
            let window = Window::new(self.link.buffer_of(destination, dest_qp));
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

    /// `waiter` is the QP, if it waits for the window.
    pub(crate) fn leave_route(&mut self, route: Route, waiter: Option<Qpn>) {
        let peer = &mut self.peers[route.0];
        if let Some(place) = waiter.and_then(|qpn| peer.waiters.iter().position(|&it| it == qpn)) {
            peer.waiters.remove(place);
        }
        peer.users -= 1;
        if peer.users == 0 {
            self.routes.remove(&self.peers.remove(route.0).key);
        }
    }
}

/// Only a reliable QP slows down when a router marks its packets.
#[inline]
fn marked(path: &Path, headers: &Headers) -> Path {
    let mut path = *path;
    if headers.opcode().service.is_reliable() {
        path.traffic_class = path.traffic_class & !cnp::ECN_BITS | cnp::ECN_CAPABLE;
    }
    path
}

impl<L: Link> Host for Resources<L> {
    type Memory = RegionCache;

    fn now(&self) -> Instant {
        self.ledger.now
    }

    fn memory(&self) -> &RegionCache {
        &self.regions
    }

    fn memory_mut(&mut self) -> &mut RegionCache {
        &mut self.regions
    }

    #[inline]
    fn room(&self) -> usize {
        self.link.room()
    }

    #[inline]
    fn send(
        &mut self,
        path: &Path,
        headers: &Headers,
        fill: impl FnOnce(&RegionCache, &mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.push(
            &marked(path, headers),
            headers.dest_qp(),
            (headers.packet_len(), 1),
            |regions, packet, sum| regions.fill_payload(headers.emit(packet), sum, fill),
        )
    }

    #[inline]
    fn room_for_run(&mut self, path: &Path, headers: &Headers) -> usize {
        self.link.room_for_run(Outbound {
            path: &marked(path, headers),
            source_qp: self.running,
            dest_qp: headers.dest_qp(),
            len: headers.packet_len(),
            count: 1,
        })
    }

    fn send_run(
        &mut self,
        path: &Path,
        headers: &Headers,
        count: u8,
        source: Source,
    ) -> Result<(), Fault> {
        let len = headers.packet_len();
        let build = |regions: &RegionCache, bytes: &mut [u8], sum: Option<&mut _>| match sum {
            Some(sum) => {
                headers.emit_each(bytes);
                regions.fill_packets(bytes, len, source).map(|it| *sum = it)
            }
            None => regions.fill_payload(headers.run_of(count).emit(bytes), None, |regions, to| {
                regions.read(source.domain, source.range, source.access, to)
            }),
        };
        self.push(
            &marked(path, headers),
            headers.dest_qp(),
            (len, count),
            build,
        )
    }

    fn window(&mut self, route: Route) -> &mut Window {
        &mut self.peers[route.0].window
    }

    fn pace(&mut self, path: &Path, dest_qp: Qpn, psn: Psn, cost: u64) -> Result<bool, Instant> {
        let (to, mark) = ((path.destination, dest_qp), (self.running, psn));
        self.link.pace(to, mark, cost, self.ledger.now)
    }

    #[inline]
    fn room_at(&mut self, dest_qp: Qpn) -> usize {
        self.link.room_at(dest_qp)
    }

    fn allows_late_acks(&self) -> bool {
        self.allows_shortcuts
    }

    fn unread(&mut self, path: &Path, dest_qp: Qpn) -> Option<Range<u64>> {
        self.link.unread(path.destination, dest_qp)
    }

    fn peer_progress(&mut self, attributes: &Attributes) -> Option<Psn> {
        (self.neighbours.find(attributes.dest_qp)?).next_psn(self.running, attributes)
    }

    fn carry_out(&mut self, request: &DirectRequest) -> Result<u64, Declined> {
        let neighbour = self.neighbours.find(request.attributes.dest_qp);
        let neighbour = (neighbour.filter(|_| self.allows_shortcuts)).ok_or(Declined::Refused)?;
        let original = self.regions.carry_out(neighbour, request)?;
        if request.part.end == request.remote.len && !request.is_repeat {
            count_as_packets(request, neighbour, &mut self.ledger);
        }
        Ok(original)
    }

    fn complete(&mut self, cq: CqId, completion: &Completion) -> u64 {
        self.completed += 1;
        self.messages += u64::from(completion.is_of_receive());
        if self.postings.is_some() {
            self.follow_completion(cq, completion);
        }
        self.cq(cq)
            .push(completion, &self.waiter)
            .unwrap_or_else(|| {
                self.raise(QpEvent::Fatal);
                u64::MAX
            })
    }

    fn polled(&self, cq: CqId) -> u64 {
        self.cq(cq).polled()
    }

    fn shared_queue(&mut self, srq: SrqId) -> &mut ReceiveQueue {
        if let Some(postings) = &mut self.postings {
            postings.note_source(self.running, srq.0);
        }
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
        if let (Incident::SendFailed { later, .. }, Some(postings)) =
            (&incident, &mut self.postings)
        {
            postings.failed = postings.stack_of_send(self.running, *later);
        }
        self.raised.push(Raised::Incident(incident));
    }

    fn count(&mut self, counter: Counter) {
        self.ledger.add(counter, 1);
    }
}
