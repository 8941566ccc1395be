//! The table of QPs. Every input to a QP passes here, so that it is scheduled and its events go out.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rxe_rs_link::{AsyncEventKind, Flow, Link, Slot};
use rxe_rs_packet::{Envelope, Gid, Packet, Qpn, Service, cnp};
use rxe_rs_transport::{
    AttributeMask, Attributes, Backlog, Host, ModifyError, QpSpec, QueuePair, Route, State,
};

use crate::entry::{Entry, Losses};
use crate::numbers::Numbers;
use crate::owner::Owner;
use crate::resources::Resources;
use crate::schedule::Schedule;

/// An ACK that may wait does so for this long, or up to twice that. A probe comes after 8 ms.
pub const LATE_ACK: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Qps {
    /// From when the lane has joined the network.
    numbering: Option<(Slot, Numbers)>,
    entries: FxHashMap<Qpn, Box<Entry>>,
    schedule: Schedule,
    /// The routes that have waiters.
    congested: Vec<Route>,
    /// One of those has nothing in flight, so no ACK will bring its waiters a turn.
    has_idle_window: bool,
}

impl Qps {
    pub(crate) fn number_from(&mut self, slot: Slot, secret: [u32; 4]) {
        self.numbering = Some((slot, Numbers::new(secret)));
    }

    /// `spec.qpn` is chosen here.
    pub fn create(&mut self, spec: QpSpec, owner: Owner) -> Qpn {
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

    pub fn insert(&mut self, spec: QpSpec, owners: Vec<Owner>) {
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
    pub fn remove_owner(&mut self, qpn: Qpn, owner: &Owner) -> bool {
        owner.withdraw(|kind| matches!(kind, AsyncEventKind::Qp(_)));
        self.entries.get_mut(&qpn).is_some_and(|entry| {
            entry.owners.retain(|other| other.tag != owner.tag);
            !entry.owners.is_empty()
        })
    }

    pub(crate) fn remove(&mut self, qpn: Qpn, resources: &mut Resources<impl Link>) {
        let Some(mut entry) = self.entries.remove(&qpn) else {
            return;
        };
        entry.run(resources, |qp, resources| qp.reset(resources));
        entry.detach(resources);
    }

    pub(crate) fn modify(
        &mut self,
        qpn: Qpn,
        new: &Attributes,
        mask: AttributeMask,
        resources: &mut Resources<impl Link>,
    ) -> Result<(), ModifyError> {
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
            return Ok(());
        }
        let has_local_peer = entry.qp.spec().service == Service::Rc
            && resources.link.is_on_this_host(attributes.path.destination);
        if has_local_peer && !matches!(attributes.state, State::Init | State::Error) {
            entry.expose(resources);
            // Its directory can be opened only while it lives.
            resources.neighbours.find(attributes.dest_qp);
        }
        if mask.contains(AttributeMask::AV) {
            resources.count_connection(*entry.peer.insert(attributes.path.destination), 1);
            if entry.qp.spec().service.is_reliable() {
                let route = resources.join_route(attributes.path.destination, attributes.dest_qp);
                entry.qp.set_route(route, has_local_peer);
                entry.route = Some(route);
            }
        }
        Ok(())
    }

    /// Gives a QP an input, if it exists.
    #[inline]
    pub(crate) fn with<L: Link, R>(
        &mut self,
        qpn: Qpn,
        resources: &mut Resources<L>,
        input: impl FnOnce(&mut QueuePair, &mut Resources<L>) -> R,
    ) -> Option<R> {
        let entry = self.entries.get_mut(&qpn)?;
        let result = entry.run(resources, input);
        self.schedule.update(&entry.qp, &mut entry.listed);
        Some(result)
    }

    /// Returns whether the QP exists.
    #[inline]
    pub(crate) fn deliver(
        &mut self,
        qpn: Qpn,
        packet: &Packet,
        envelope: &Envelope,
        resources: &mut Resources<impl Link>,
    ) -> bool {
        let Some(entry) = self.entries.get_mut(&qpn) else {
            return false;
        };
        if envelope.traffic_class & cnp::ECN_BITS == cnp::ECN_CONGESTED {
            entry.run(resources, |qp, resources| {
                if qp.handle_mark(packet, envelope.source, resources) {
                    resources.send_notice(qp.attributes());
                }
            });
        }
        entry.handle_packet(packet, envelope, resources);
        let srq = entry.qp.shared_queue();
        if let Some(srq) = srq.and_then(|(id, _)| resources.srqs.get_mut(id.0)) {
            srq.check_limit();
        }
        self.schedule.update(&entry.qp, &mut entry.listed);
        if entry.qp.owes_late_ack() && !std::mem::replace(&mut entry.listed.owes_late_ack, true) {
            self.schedule.owe_late_acks.push(qpn);
            (self.schedule.late_acks_due).get_or_insert_with(|| resources.ledger.now + LATE_ACK);
        }
        true
    }

    pub(crate) fn give_turn(&mut self, qpn: Qpn) {
        if let Some(entry) = self.entries.get_mut(&qpn)
            && !std::mem::replace(&mut entry.listed.ready, true)
        {
            self.schedule.ready.push_back(qpn);
        }
    }

    pub fn losses(&self, qpn: Qpn) -> Option<&Losses> {
        self.entries.get(&qpn)?.losses.as_deref()
    }

    pub fn get(&self, qpn: Qpn) -> Option<&QueuePair> {
        Some(&self.entries.get(&qpn)?.qp)
    }

    /// Each QP with the host that it is connected to. A stand-in for another process's has no owner.
    pub fn iter(&self) -> impl Iterator<Item = (&QueuePair, Option<Gid>, &[Owner])> {
        (self.entries.values()).map(|entry| (&entry.qp, entry.peer, &entry.owners[..]))
    }

    pub fn find(&self, is_wanted: impl Fn(&QueuePair) -> bool) -> Option<Qpn> {
        let found = self.entries.iter().find(|(_, entry)| is_wanted(&entry.qp));
        found.map(|(&qpn, _)| qpn)
    }

    /// Whether the number is one that we have given out.
    pub(crate) fn has_had(&self, qpn: Qpn) -> bool {
        (self.numbering.as_ref()).is_some_and(|(slot, numbers)| {
            *slot == Slot::of(qpn) && numbers.has_issued(qpn.get() as u16)
        })
    }

    pub fn is_ready(&self) -> bool {
        !self.schedule.ready.is_empty() || self.has_idle_window
    }

    pub fn is_congested(&self) -> bool {
        !self.congested.is_empty()
    }

    pub fn owe_acks(&self) -> bool {
        !self.schedule.owe_acks.is_empty()
    }

    /// They are not in the deadline, as they need no exact time.
    pub fn owe_late_acks(&self) -> bool {
        self.schedule.late_acks_due.is_some()
    }

    /// After this they are owed like any other.
    pub fn hasten_acks(&mut self) {
        self.schedule.late_acks_due = None;
        while let Some(qpn) = self.schedule.owe_late_acks.pop() {
            if let Some(entry) = self.entries.get_mut(&qpn) {
                entry.listed.owes_late_ack = false;
                entry.qp.hasten_ack();
                self.schedule
                    .update_after_turn(&entry.qp, &mut entry.listed);
            }
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.schedule.deadline()
    }

    /// Timers are left to fire early, which is no harm unless that is all that would wake a thread.
    pub fn drop_early_timers(&mut self) {
        while let Some(&Reverse((at, qpn))) = self.schedule.timers.peek() {
            let entry = (self.entries.get_mut(&qpn)).filter(|entry| entry.listed.timer == Some(at));
            if entry
                .as_ref()
                .is_some_and(|entry| entry.qp.deadline() == Some(at))
            {
                return;
            }
            self.schedule.timers.pop();
            if let Some(entry) = entry {
                entry.listed.timer = None;
                self.schedule
                    .update_after_turn(&entry.qp, &mut entry.listed);
            }
        }
    }

    /// Returns how many timers were due.
    pub(crate) fn handle_timers(&mut self, resources: &mut Resources<impl Link>) -> usize {
        let mut due = 0;
        if (self.schedule.late_acks_due).is_some_and(|at| at <= resources.ledger.now) {
            self.hasten_acks();
        }
        while let Some((at, qpn)) = self.schedule.pop_due(resources.ledger.now) {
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
    pub(crate) fn transmit(&mut self, resources: &mut Resources<impl Link>) {
        let mut congested = std::mem::take(&mut self.congested);
        congested.retain(|&route| self.serve_waiters(route, resources));
        self.congested = congested;
        // The last place is left for an ACK.
        while resources.room() > 1 {
            let peer_of = |qpn| Some(self.entries.get(&qpn)?.qp.attributes().dest_qp);
            let flow_of = |qpn| Flow::between(qpn, peer_of(qpn).unwrap_or_default());
            let Some(qpn) = self.schedule.next_ready(flow_of) else {
                break;
            };
            let Some(entry) = self.entries.get_mut(&qpn) else {
                continue;
            };
            entry.listed.ready = false;
            if (resources.adversary.as_mut()).is_some_and(|it| !it.lets_send(qpn)) {
                continue;
            }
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
    fn serve_waiters(&mut self, route: Route, resources: &mut Resources<impl Link>) -> bool {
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

    pub(crate) fn acknowledge(&mut self, resources: &mut Resources<impl Link>) {
        resources.link.admit_acks();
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
