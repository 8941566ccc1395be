//! One QP in the engine's table: its owners, and the events and explanations that an input causes.

use rxe_rs_link::{AsyncEventKind, Link};
use rxe_rs_memory::{Connection, Listing};
use rxe_rs_os::log::{Kind, Weight, defer_finding, defer_slow, is_strict};
use rxe_rs_packet::{Envelope, Gid, Packet};
use rxe_rs_transport::{Access, Incident, QpEvent, QpSpec, QueuePair, Route, State};

use crate::incidents::describe;
use crate::owner::Owner;
use crate::postings::Queue;
use crate::resources::{Raised, Resources};
use crate::schedule::Listed;

pub struct Entry {
    pub qp: QueuePair,
    /// An XRC target has one for each handle, and its stand-in has none.
    pub owners: Vec<Owner>,
    pub route: Option<Route>,
    /// The host that it is connected to.
    pub peer: Option<Gid>,
    pub listed: Listed,
    /// Its place in the directory, while a neighbour may stand in for its responder.
    listing: Option<Listing>,
    /// What put it into the error state, unless the program did.
    pub cause: Option<Box<str>>,
    pub losses: Option<Box<Losses>>,
}

/// The packets that a UC or UD QP has dropped.
#[derive(Clone)]
pub struct Losses {
    pub count: u64,
    /// Why it dropped the first.
    pub reason: String,
}

impl Entry {
    pub fn new(spec: QpSpec, owners: Vec<Owner>) -> Self {
        Self {
            qp: QueuePair::new(spec),
            owners,
            route: None,
            peer: None,
            cause: None,
            losses: None,
            listing: None,
            listed: Listed::default(),
        }
    }

    #[inline]
    pub fn run<L: Link, R>(
        &mut self,
        resources: &mut Resources<L>,
        input: impl FnOnce(&mut QueuePair, &mut Resources<L>) -> R,
    ) -> R {
        resources.running = self.qp.spec().qpn;
        let result = input(&mut self.qp, resources);
        if !resources.raised.is_empty() {
            self.raise_events(resources);
        }
        if self.listing.is_some()
            && matches!(self.qp.attributes().state, State::Reset | State::Error)
        {
            (resources.regions.exposure.iter().zip(self.listing.take()))
                .for_each(|(exposure, listing)| exposure.unlist(listing));
        }
        result
    }

    /// Lets the neighbour that it is connected to know its responder as it is now.
    pub fn expose(&mut self, resources: &Resources<impl Link>) {
        let (attributes, spec) = (self.qp.attributes(), self.qp.spec());
        let Some(exposure) = &resources.regions.exposure else {
            return;
        };
        let fetches = match attributes.max_dest_rd_atomic {
            0 => Access::REMOTE_READ | Access::REMOTE_ATOMIC,
            _ => Access::empty(),
        };
        let connection = Connection {
            address: attributes.path.source,
            peer: (attributes.path.destination, attributes.dest_qp),
            mtu: attributes.mtu,
            pd: spec.pd,
            access: attributes.access - fetches,
            wants_packet: attributes.state == State::ReadyToReceive
                && self.qp.requests_heard() == 0,
        };
        match self.listing {
            Some(listing) => exposure.update(listing, &connection),
            None => {
                self.listing = exposure.list(spec.qpn, &connection, self.qp.responder_place().0)
            }
        }
    }

    #[inline]
    pub fn handle_packet(
        &mut self,
        packet: &Packet,
        envelope: &Envelope,
        resources: &mut Resources<impl Link>,
    ) {
        let is_request = !packet.opcode.operation.is_response();
        let Some(listing) = self.listing.filter(|_| is_request) else {
            return self.run(resources, |qp, resources| {
                qp.handle_packet(packet, envelope, resources)
            });
        };
        let is_first = self.qp.requests_heard() == 0;
        self.run(resources, |qp, resources| {
            let exposure = resources.regions.exposure.as_ref();
            if let Some(next) = exposure.and_then(|it| it.begin_response(listing)) {
                qp.skip_to(next);
                qp.handle_packet(packet, envelope, resources);
                (resources.regions.exposure.iter())
                    .for_each(|it| it.end_response(listing, qp.responder_place().0));
            }
        });
        if is_first && self.listing.is_some() {
            self.expose(resources);
        }
    }

    /// Crates share their copy of a generic function only if it is never inlined.
    #[cold]
    #[inline(never)]
    fn raise_events(&mut self, resources: &mut Resources<impl Link>) {
        while !resources.raised.is_empty() {
            for raised in std::mem::take(&mut resources.raised) {
                let event = match raised {
                    Raised::Event(event) => event,
                    Raised::Incident(incident) => {
                        self.explain(&incident, resources);
                        continue;
                    }
                };
                resources.release_all();
                if event == QpEvent::Fatal {
                    if self.qp.attributes().state == State::Error {
                        continue;
                    }
                    self.cause = Some("it raised IBV_EVENT_QP_FATAL".into());
                    self.qp.abort(resources);
                }
                self.owners
                    .iter()
                    .for_each(|owner| owner.raise(AsyncEventKind::Qp(event)));
            }
        }
    }

    fn explain(&mut self, incident: &Incident, resources: &mut Resources<impl Link>) {
        let description = describe(incident, &self.qp, self.cause.as_deref());
        let (qpn, postings) = (self.qp.spec().qpn, resources.postings.as_mut());
        let stack = postings.and_then(|postings| match incident {
            Incident::SendFailed { .. } | Incident::ReceiveFailed { .. } => postings.failed.take(),
            Incident::Stalled { .. } => {
                postings.stack_of_send(qpn, self.qp.pending().0.checked_sub(1)?)
            }
            _ => None,
        });
        let text = || description.text(&resources.regions.table.lock());
        if is_strict() && description.meets_unmapped_memory(&resources.regions.table.lock()) {
            defer_finding(Kind::new("unmapped", ()), stack.clone(), || {
                format!("QP {qpn}: a buffer was unmapped while work used it")
            });
        }
        defer_slow(description.weight(), description.kind(), || {
            let (start, silence) = (text(), description.silence());
            let reach = resources
                .link
                .reach(&self.qp.attributes().path, resources.ledger.now);
            let end = move || {
                silence
                    .map(|silence| silence.text(reach))
                    .unwrap_or_default()
            };
            (move || start + &end(), stack)
        });
        let is_of_packet = matches!(
            incident,
            Incident::Dropped { .. } | Incident::Refused { .. } | Incident::ReceiveFailed { .. }
        );
        if is_of_packet
            && !self.qp.spec().service.is_reliable()
            && description.weight() != Weight::Routine
        {
            let first = || {
                Box::new(Losses {
                    count: 0,
                    reason: text(),
                })
            };
            self.losses.get_or_insert_with(first).count += 1;
        }
        if is_of_packet && resources.ledger.remark.is_some() {
            resources.ledger.remark = Some(text());
        }
        if let Some(cause) = description.as_cause().filter(|_| {
            self.cause.is_none()
                && matches!(self.qp.attributes().state, State::Error | State::SendError)
        }) {
            self.cause = Some(cause.into());
        }
    }

    /// After a reset.
    pub fn detach(&mut self, resources: &mut Resources<impl Link>) {
        let spec = self.qp.spec();
        if let Some(route) = self.route.take() {
            resources.leave_route(route, self.listed.waiting.then_some(spec.qpn));
        }
        self.peer
            .take()
            .into_iter()
            .for_each(|peer| resources.count_connection(peer, -1));
        (self.listed.waiting, self.losses) = (false, None);
        resources.stop_following(Queue::Sends(spec.qpn));
        resources.stop_following(Queue::Receives(spec.qpn));
        for cq in [spec.send_cq, spec.receive_cq].into_iter().flatten() {
            resources.cq(cq).forget(spec.qpn);
        }
    }
}
