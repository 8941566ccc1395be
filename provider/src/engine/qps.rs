//! The table of QPs. Every input to a QP passes here, so that it is scheduled and its events go out.

use std::time::Instant;

use rustc_hash::FxHashMap;
use rxe_rs_packet::{Gid, Qpn};
use rxe_rs_transport::{
    AttributeMask, Attributes, Backlog, Host, Incident, QpEvent, QpSpec, QueuePair, Route, State,
};

use super::groups::Groups;
use super::held::Held;
use super::resources::Raised;
use super::schedule::{Listed, Schedule};
use super::{Owner, Resources};
use crate::explain::describe;
use crate::sharing::Slot;
use crate::{AsyncEventKind, Error, QpStatus, explain, lock, system};

pub(super) struct Entry {
    pub qp: QueuePair,
    /// An XRC target has one for each handle, and its stand-in has none.
    owners: Vec<Owner>,
    route: Option<Route>,
    /// The host that it is connected to.
    peer: Option<Gid>,
    listed: Listed,
    /// What put it into the error state, unless the program did.
    cause: Option<Box<str>>,
}

#[derive(Default)]
pub(crate) struct Qps {
    pub(super) slot: Option<Slot>,
    pub(super) entries: FxHashMap<Qpn, Box<Entry>>,
    pub(super) held: Held,
    pub groups: Groups,
    schedule: Schedule,
    /// The routes that have waiters.
    congested: Vec<Route>,
    /// One of those has nothing in flight, so no ACK will bring its waiters a turn.
    has_idle_window: bool,
    last_number: Option<u16>,
    numbers_used: u64,
}

impl Entry {
    #[inline]
    fn run<R>(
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
        let text = || description.text(&lock(&resources.regions.table));
        explain(description.weight(), description.kind(), text);
        let is_of_packet = matches!(
            incident,
            Incident::Dropped { .. } | Incident::Refused { .. } | Incident::ReceiveFailed { .. }
        );
        if let Some(tap) = resources
            .tap
            .as_mut()
            .filter(|tap| is_of_packet && tap.is_capturing())
        {
            tap.remark = Some(text());
        }
        if let Some(cause) = description.as_cause().filter(|_| {
            self.cause.is_none()
                && matches!(self.qp.attributes().state, State::Error | State::SendError)
        }) {
            self.cause = Some(cause.into());
        }
    }

    /// After a reset.
    fn detach(&mut self, resources: &mut Resources) {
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

impl Qps {
    /// `spec.qpn` is chosen here. Numbers go round, so a late packet finds no new QP.
    pub(super) fn create(&mut self, spec: QpSpec, owner: Owner) -> Qpn {
        let slot = self
            .slot
            .expect("the device joins the network before it makes a QP");
        let number = self
            .last_number
            .get_or_insert_with(|| system::random() as u16);
        let qpn = loop {
            *number = number.wrapping_add(1);
            self.numbers_used += 1;
            if !self.entries.contains_key(&slot.qpn(*number)) {
                break slot.qpn(*number);
            }
        };
        self.insert(QpSpec { qpn, ..spec }, vec![owner]);
        qpn
    }

    pub(super) fn insert(&mut self, spec: QpSpec, owners: Vec<Owner>) {
        let entry = Entry {
            qp: QueuePair::new(spec),
            owners,
            route: None,
            peer: None,
            cause: None,
            listed: Listed::default(),
        };
        self.entries.insert(spec.qpn, entry.into());
    }

    /// Returns whether the domain has that XRC target.
    pub fn add_owner(&mut self, qpn: Qpn, xrc_domain: u32, owner: Owner) -> bool {
        let target = self
            .entries
            .get_mut(&qpn)
            .filter(|entry| entry.qp.spec().xrc_domain == Some(xrc_domain));
        target.map(|entry| entry.owners.push(owner)).is_some()
    }

    /// Returns whether others are left.
    pub(super) fn remove_owner(&mut self, qpn: Qpn, owner: &Owner) -> bool {
        owner.withdraw(|kind| matches!(kind, AsyncEventKind::Qp(_)));
        self.entries.get_mut(&qpn).is_some_and(|entry| {
            entry.owners.retain(|other| other.tag != owner.tag);
            !entry.owners.is_empty()
        })
    }

    pub(super) fn remove(&mut self, qpn: Qpn, resources: &mut Resources) {
        let Some(mut entry) = self.entries.remove(&qpn) else {
            return;
        };
        self.groups.detach(None, qpn);
        entry.run(resources, |qp, resources| qp.reset(resources));
        entry.detach(resources);
    }

    pub fn modify(
        &mut self,
        qpn: Qpn,
        new: &Attributes,
        mask: AttributeMask,
        resources: &mut Resources,
    ) -> Result<(), Error> {
        self.with(qpn, resources, |qp, resources| {
            qp.modify(new, mask, resources)
        })
        .transpose()?;
        let Some(entry) = self.entries.get_mut(&qpn) else {
            return Ok(());
        };
        let attributes = *entry.qp.attributes();
        entry.cause.take_if(|_| attributes.state != State::Error);
        if attributes.state == State::Reset {
            entry.detach(resources);
        } else if mask.contains(AttributeMask::AV) {
            resources.count_connection(*entry.peer.insert(attributes.path.destination), 1);
            if entry.qp.spec().service.is_reliable() {
                let route = resources.join_route(attributes.path.destination, attributes.dest_qp);
                entry.qp.set_route(route);
                entry.route = Some(route);
            }
        }
        Ok(())
    }

    /// Gives a QP an input, if it exists.
    #[inline]
    pub fn with<R>(
        &mut self,
        qpn: Qpn,
        resources: &mut Resources,
        input: impl FnOnce(&mut QueuePair, &mut Resources) -> R,
    ) -> Option<R> {
        let entry = self.entries.get_mut(&qpn)?;
        let result = entry.run(resources, input);
        self.schedule.update(&entry.qp, &mut entry.listed);
        Some(result)
    }

    pub fn get(&self, qpn: Qpn) -> Option<&QueuePair> {
        Some(&self.entries.get(&qpn)?.qp)
    }

    pub fn find(&self, is_wanted: impl Fn(&QueuePair) -> bool) -> Option<Qpn> {
        let found = self.entries.iter().find(|(_, entry)| is_wanted(&entry.qp));
        found.map(|(&qpn, _)| qpn)
    }

    /// Whether the number is one that we have given out.
    pub(super) fn has_had(&self, qpn: Qpn) -> bool {
        let age = self.last_number.unwrap_or(0).wrapping_sub(qpn.get() as u16);
        self.slot == Some(Slot::of(qpn)) && u64::from(age) < self.numbers_used
    }

    pub(super) fn status(&self) -> Vec<QpStatus> {
        let own = self
            .entries
            .values()
            .filter(|entry| !entry.owners.is_empty());
        let mut all = Vec::from_iter(own.map(|entry| {
            let (spec, attributes, (sends, receives)) =
                (entry.qp.spec(), entry.qp.attributes(), entry.qp.pending());
            QpStatus {
                qpn: spec.qpn.get(),
                service: spec.service.to_string(),
                state: attributes.state.to_string(),
                peer: entry.peer.map(Gid::ip),
                peer_qpn: entry.peer.map(|_| attributes.dest_qp.get()),
                mtu: attributes.mtu.bytes(),
                sends,
                receives,
            }
        }));
        all.sort_by_key(|qp| qp.qpn);
        all
    }

    pub(super) fn is_ready(&self) -> bool {
        !self.schedule.ready.is_empty() || self.has_idle_window
    }

    pub(super) fn is_congested(&self) -> bool {
        !self.congested.is_empty()
    }

    pub(super) fn owe_acks(&self) -> bool {
        !self.schedule.owe_acks.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.schedule
            .deadline()
            .into_iter()
            .chain(self.held.deadline())
            .min()
    }

    /// Returns how many timers were due.
    pub(super) fn handle_timers(&mut self, resources: &mut Resources) -> usize {
        let mut due = 0;
        while let Some((at, qpn)) = self.schedule.pop_due(resources.now) {
            if self
                .entries
                .get_mut(&qpn)
                .and_then(|entry| entry.listed.timer.take_if(|set| *set == at))
                .is_some()
            {
                self.with(qpn, resources, |qp, resources| qp.handle_timer(resources));
                due += 1;
            }
        }
        due
    }

    /// Fills the outbox, first from the QPs that have waited for a window.
    pub(super) fn transmit(&mut self, resources: &mut Resources) {
        let mut congested = std::mem::take(&mut self.congested);
        congested.retain(|&route| self.serve_waiters(route, resources));
        self.congested = congested;
        // The last place is left for an ACK.
        while resources.room() > 1 {
            let Some(qpn) = self.schedule.ready.pop_front() else {
                break;
            };
            let Some(entry) = self.entries.get_mut(&qpn) else {
                continue;
            };
            entry.listed.ready = false;
            let backlog = entry.run(resources, |qp, resources| qp.transmit(resources));
            match (backlog, entry.route) {
                (Backlog::Ready, _) => {
                    entry.listed.ready = true;
                    self.schedule.ready.push_back(qpn);
                }
                (Backlog::Window, Some(route)) if !entry.listed.waiting => {
                    entry.listed.waiting = true;
                    resources.peers[route.0].waiters.push_back(qpn);
                    if !self.congested.contains(&route) {
                        self.congested.push(route);
                    }
                }
                _ => {}
            }
            self.schedule
                .update_after_turn(&entry.qp, &mut entry.listed);
        }
        let is_idle = |route: &Route| {
            resources
                .peers
                .get(route.0)
                .is_some_and(|peer| peer.window.in_flight() == 0)
        };
        self.has_idle_window = self.congested.iter().any(is_idle);
    }

    /// Moves as many waiters to the front of the ready list as the window may have room for.
    /// Returns whether any are left.
    fn serve_waiters(&mut self, route: Route, resources: &mut Resources) -> bool {
        let Some(peer) = resources.peers.get_mut(route.0) else {
            return false;
        };
        let served = peer.window.free_packets().min(peer.waiters.len());
        for qpn in peer.waiters.drain(..served).rev() {
            let Some(entry) = self.entries.get_mut(&qpn) else {
                continue;
            };
            entry.listed.waiting = false;
            if !std::mem::replace(&mut entry.listed.ready, true) {
                self.schedule.ready.push_front(qpn);
            }
        }
        !peer.waiters.is_empty()
    }

    pub(super) fn acknowledge(&mut self, resources: &mut Resources) {
        resources.outbox.admit_acks();
        while resources.room() != 0 {
            let Some(qpn) = self.schedule.owe_acks.pop() else {
                break;
            };
            if let Some(entry) = self.entries.get_mut(&qpn) {
                entry.listed.owes_ack = false;
                entry.run(resources, |qp, resources| qp.acknowledge(resources));
            }
        }
    }
}
