//! All that QPs share, which is the transport's [`Host`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use rxe_rs_packet::{Gid, Headers, Qpn};
use rxe_rs_transport::{
    Completion, Counter, CqId, Fault, Host, Pacer, Path, QpEvent, ReceiveQueue, Route, SrqId,
    Window, XrcQueue,
};
use slab::Slab;

use super::Completions;
use crate::link::Outbox;
use crate::memory::Regions;
use crate::sharing::Slot;
use crate::{AsyncEvent, AsyncEventKind, EventQueue, Settings};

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
}

impl Srq {
    /// A sender that has not set the number must not reach an SRQ.
    const FIRST_NUMBER: u32 = 0x100;

    pub fn number(id: SrqId) -> u32 {
        Self::FIRST_NUMBER + id.0 as u32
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

pub(crate) struct Resources {
    pub now: Instant,

    pub regions: Regions,
    pub domains: Slab<()>,
    pub address_handles: usize,
    /// The bytes that are given out.
    pub device_memory: usize,
    pub cqs: Slab<Arc<Completions>>,
    pub srqs: Slab<Srq>,
    pub counters: [u64; Counter::NAMES.len()],
    pub(super) outbox: Outbox,
    pub(super) peers: Slab<Peer>,
    routes: FxHashMap<(Gid, Slot), Route>,
    pacer: Pacer,
    pub(super) socket_buffer: usize,
    /// Events of the QP that is running.
    pub(super) raised: Vec<QpEvent>,
    /// How many completions there have been.
    pub(super) completed: u64,
}

impl Resources {
    pub fn new(settings: &Settings) -> Self {
        let (now, socket_buffer) = (Instant::now(), settings.socket_buffer as usize);
        Self {
            now,
            regions: Regions::default(),
            domains: Slab::new(),
            address_handles: 0,
            device_memory: 0,
            cqs: Slab::new(),
            srqs: Slab::new(),
            counters: [0; _],
            outbox: Outbox::default(),
            peers: Slab::new(),
            routes: FxHashMap::default(),
            pacer: Pacer::new(socket_buffer, now),
            socket_buffer,
            raised: Vec::new(),
            completed: 0,
        }
    }

    /// Peers are taken to have been granted the socket buffer that we were.
    pub(super) fn connect(&mut self, outbox: Outbox, socket_buffer: usize) {
        self.outbox = outbox;
        self.socket_buffer = socket_buffer;
        self.pacer = Pacer::new(socket_buffer, self.now);
    }

    pub(super) fn join_route(&mut self, destination: Gid, dest_qp: Qpn) -> Route {
        let key = (destination, Slot::of(dest_qp));
        let route = *self.routes.entry(key).or_insert_with(|| {
            let window = Window::new(self.socket_buffer);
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
    type Memory = Regions;

    fn now(&self) -> Instant {
        self.now
    }

    fn memory(&self) -> &Regions {
        &self.regions
    }

    fn memory_mut(&mut self) -> &mut Regions {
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
        fill: impl FnOnce(&Regions, &mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.outbox
            .push(path, headers, |payload| fill(&self.regions, payload))?;
        self.count(Counter::Sent);
        Ok(())
    }

    fn window(&mut self, route: Route) -> &mut Window {
        &mut self.peers[route.0].window
    }

    fn pacer(&mut self) -> &mut Pacer {
        &mut self.pacer
    }

    fn complete(&mut self, cq: CqId, completion: &Completion) -> u64 {
        self.completed += 1;
        self.cqs[cq.0].push(completion).unwrap_or_else(|| {
            self.raised.push(QpEvent::Fatal);
            u64::MAX
        })
    }

    fn polled(&self, cq: CqId) -> u64 {
        self.cqs[cq.0].polled()
    }

    fn shared_queue(&mut self, srq: SrqId) -> &mut ReceiveQueue {
        &mut self.srqs[srq.0].queue
    }

    fn xrc_queue(&self, xrc_domain: u32, number: u32) -> Option<XrcQueue> {
        let srq = SrqId(number.checked_sub(Srq::FIRST_NUMBER)? as usize);
        let XrcBinding { domain, pd, cq } = self.srqs.get(srq.0)?.xrc?;
        (domain == xrc_domain).then_some(XrcQueue { srq, pd, cq })
    }

    fn raise(&mut self, event: QpEvent) {
        self.raised.push(event);
    }

    fn count(&mut self, counter: Counter) {
        self.counters[counter as usize] += 1;
    }
}
