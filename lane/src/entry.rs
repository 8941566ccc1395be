//! One QP in the engine's table: its owners, and the events and explanations that an input causes.

use rxe_rs_link::{AsyncEventKind, Link};
use rxe_rs_os::log::defer_slow;
use rxe_rs_packet::Gid;
use rxe_rs_transport::{Incident, QpEvent, QpSpec, QueuePair, Route, State};

use crate::incidents::describe;
use crate::owner::Owner;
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
    /// What put it into the error state, unless the program did.
    pub cause: Option<Box<str>>,
}

impl Entry {
    pub fn new(spec: QpSpec, owners: Vec<Owner>) -> Self {
        Self {
            qp: QueuePair::new(spec),
            owners,
            route: None,
            peer: None,
            cause: None,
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
        result
    }

    #[cold]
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
        let text = || description.text(&resources.regions.table.lock());
        defer_slow(description.weight(), description.kind(), || {
            let (start, silence) = (text(), description.silence());
            let reach = resources
                .link
                .reach(&self.qp.attributes().path, resources.ledger.now);
            move || {
                start
                    + &silence
                        .map(|silence| silence.text(reach))
                        .unwrap_or_default()
            }
        });
        let is_of_packet = matches!(
            incident,
            Incident::Dropped { .. } | Incident::Refused { .. } | Incident::ReceiveFailed { .. }
        );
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
        self.listed.waiting = false;
        for cq in [spec.send_cq, spec.receive_cq].into_iter().flatten() {
            resources.cq(cq).forget(spec.qpn);
        }
    }
}
