//! One QP in the engine's table: its owners, and the events and explanations that an input causes.

use rxe_rs_packet::Gid;
use rxe_rs_transport::{Incident, QpEvent, QpSpec, QueuePair, Route, State};

use super::resources::Raised;
use super::schedule::Listed;
use super::{Owner, Resources};
use crate::explain::describe;
use crate::{AsyncEventKind, QpStatus, explain, lock};

pub(super) struct Entry {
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

    pub fn status(&self) -> QpStatus {
        let (spec, attributes) = (self.qp.spec(), self.qp.attributes());
        let (sends, receives) = self.qp.pending();
        QpStatus {
            qpn: spec.qpn.get(),
            service: spec.service.to_string(),
            state: attributes.state.to_string(),
            peer: self.peer.map(Gid::ip),
            peer_qpn: self.peer.map(|_| attributes.dest_qp.get()),
            mtu: attributes.mtu.bytes(),
            sq_psn: attributes.send_psn.get(),
            rq_psn: attributes.receive_psn.get(),
            sends,
            receives,
        }
    }

    #[inline]
    pub fn run<R>(
        &mut self,
        resources: &mut Resources,
        input: impl FnOnce(&mut QueuePair, &mut Resources) -> R,
    ) -> R {
        resources.running = self.qp.spec().qpn;
        let result = input(&mut self.qp, resources);
        if !resources.raised.is_empty() {
            self.raise_events(resources);
        }
        result
    }

    #[cold]
    fn raise_events(&mut self, resources: &mut Resources) {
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

    fn explain(&mut self, incident: &Incident, resources: &mut Resources) {
        let description = describe(incident, &self.qp, self.cause.as_deref());
        let reach = resources.reach(&self.qp.attributes().path);
        let text = || description.text(&lock(&resources.regions.table), &reach);
        explain(description.weight(), description.kind(), text);
        let is_of_packet = matches!(
            incident,
            Incident::Dropped { .. } | Incident::Refused { .. } | Incident::ReceiveFailed { .. }
        );
        let is_captured = resources.tap.as_ref().is_some_and(|tap| tap.is_capturing());
        let remark = (is_of_packet && is_captured).then(text);
        if let Some(tap) = resources.tap.as_mut().filter(|_| remark.is_some()) {
            tap.remark = remark;
        }
        if let Some(cause) = description.as_cause().filter(|_| {
            self.cause.is_none()
                && matches!(self.qp.attributes().state, State::Error | State::SendError)
        }) {
            self.cause = Some(cause.into());
        }
    }

    /// After a reset.
    pub fn detach(&mut self, resources: &mut Resources) {
        let spec = self.qp.spec();
        if let Some(route) = self.route.take() {
            resources.leave_route(route, spec.qpn);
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
