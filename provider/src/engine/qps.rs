//! The table of QPs. Every input to a QP passes here, so that it is scheduled and its events go out.

use std::time::Instant;

use rustc_hash::FxHashMap;
use rxe_rs_packet::Qpn;
use rxe_rs_transport::{AttributeMask, Attributes, Backlog, Host, QpSpec, QueuePair, Route, State};

use super::entry::Entry;
use super::groups::Groups;
use super::held::Held;
use super::numbers::Numbers;
use super::schedule::Schedule;
use super::{Owner, Resources};
use crate::sharing::Slot;
use crate::{AsyncEventKind, Error, QpStatus};

#[derive(Default)]
pub(crate) struct Qps {
    /// From when the lane has joined the network.
    numbering: Option<(Slot, Numbers)>,
    pub(super) entries: FxHashMap<Qpn, Box<Entry>>,
    pub(super) held: Held,
    pub groups: Groups,
    schedule: Schedule,
    /// The routes that have waiters.
    congested: Vec<Route>,
    /// One of those has nothing in flight, so no ACK will bring its waiters a turn.
    has_idle_window: bool,
}

impl Qps {
    pub(super) fn number_from(&mut self, slot: Slot) {
        self.numbering = Some((slot, Numbers::new()));
    }

    /// `spec.qpn` is chosen here.
    pub(super) fn create(&mut self, spec: QpSpec, owner: Owner) -> Qpn {
        let (slot, numbers) =
            (self.numbering.as_mut()).expect("the device joins the network before it makes a QP");
        let qpn = loop {
            let qpn = slot.qpn(numbers.issue());
            if !self.entries.contains_key(&qpn) {
                break qpn;
            }
        };
        self.insert(QpSpec { qpn, ..spec }, vec![owner]);
        qpn
    }

    pub(super) fn insert(&mut self, spec: QpSpec, owners: Vec<Owner>) {
        self.entries
            .insert(spec.qpn, Entry::new(spec, owners).into());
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
        (self.numbering.as_ref()).is_some_and(|(slot, numbers)| {
            *slot == Slot::of(qpn) && numbers.has_issued(qpn.get() as u16)
        })
    }

    pub(super) fn status(&self) -> Vec<QpStatus> {
        let own = self
            .entries
            .values()
            .filter(|entry| !entry.owners.is_empty());
        let mut all = Vec::from_iter(own.map(|entry| entry.status()));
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

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};
    use std::sync::Arc;

    use rxe_rs_packet::{
        Aeth, Envelope, Headers, Mtu, Opcode, Operation, Packet, Position, Psn, Service, Syndrome,
    };
    use rxe_rs_transport::{Action, Capacity, Counter, CqId, Payload, SendFlags, SendRequest};

    use super::*;
    use crate::engine::Completions;
    use crate::link::Addresses;
    use crate::{EventQueue, Settings};

    /// One RC QP with a small window, in virtual time. Its packets never leave the outbox.
    fn connected() -> (Qps, Resources, Qpn) {
        let mut resources = Resources::new(
            &Settings::default(),
            Addresses::of_loopback(),
            Arc::default(),
        );
        resources.connect(0);
        let events = Arc::new(EventQueue::new().unwrap());
        let owner = Owner { events, tag: 0 };
        resources.add_cq(CqId(0), &Completions::new(owner.clone(), None).into());
        let spec = QpSpec {
            service: Service::Rc,
            xrc_domain: None,
            send_cq: Some(CqId(0)),
            capacity: Capacity {
                sends: 64,
                ..Capacity::default()
            },
            ..QpSpec::xrc_target(0, Mtu::M1024)
        };
        let (mut qps, mut attributes) = (Qps::default(), Attributes::default());
        qps.insert(spec, vec![owner]);
        attributes.path.source = IpAddr::from(Ipv4Addr::LOCALHOST).into();
        attributes.path.destination = attributes.path.source;
        attributes.dest_qp = Qpn::new(2);
        for state in [State::Init, State::ReadyToReceive, State::ReadyToSend] {
            attributes.state = state;
            let mask = AttributeMask::to_reach(Service::Rc, state).unwrap();
            qps.modify(spec.qpn, &attributes, mask, &mut resources)
                .unwrap();
        }
        (qps, resources, spec.qpn)
    }

    fn post_and_transmit(qps: &mut Qps, resources: &mut Resources, qpn: Qpn, count: u64) {
        for id in 0..count {
            let (action, payload) = (Action::Send { immediate: None }, Payload::Inline(&[]));
            let request = SendRequest::new(id, action, SendFlags::empty(), payload);
            let posted = qps.with(qpn, resources, |qp, host| qp.post_send(&request, host));
            assert_eq!(posted, Some(Ok(())));
        }
        qps.transmit(resources);
    }

    fn acknowledge_first(qps: &mut Qps, resources: &mut Resources, qpn: Qpn) {
        let opcode = Opcode::new(Service::Rc, Operation::Ack, Position::Only).unwrap();
        let ack = Headers::new(opcode, qpn, Psn::new(0), 0).with(Aeth::new(Syndrome::Ack, 1));
        let mut bytes = vec![0; ack.packet_len()];
        ack.emit(&mut bytes);
        let envelope = Envelope {
            source: qps.get(qpn).unwrap().attributes().path.destination,
            ..Envelope::default()
        };
        qps.deliver(qpn, &Packet::parse(&bytes).unwrap(), &envelope, resources);
    }

    #[test]
    fn qp_that_waits_for_the_window_still_probes_for_its_lost_tail() {
        let (mut qps, mut resources, qpn) = connected();
        let count = |resources: &Resources, counter| resources.counters[counter as usize];
        // A probe's delay needs a measured round trip.
        post_and_transmit(&mut qps, &mut resources, qpn, 1);
        acknowledge_first(&mut qps, &mut resources, qpn);
        post_and_transmit(&mut qps, &mut resources, qpn, 60);
        assert!(qps.is_congested());

        let sent = count(&resources, Counter::Sent);
        resources.now = qps.deadline().unwrap();
        qps.handle_timers(&mut resources);
        qps.transmit(&mut resources);
        assert_eq!(count(&resources, Counter::TailProbe), 1);
        assert_eq!(count(&resources, Counter::Sent), sent + 1);
    }
}
