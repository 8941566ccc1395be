//! The table of QPs. Every input to a QP passes here, so that it is scheduled and its events go out.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use rxe_rs_link::Slot;
use rxe_rs_packet::{Envelope, Packet, Qpn, Service, cnp};
use rxe_rs_transport::{
    AttributeMask, Attributes, Backlog, Counter, Instant, ModifyError, QpEvent, QpSpec, QueuePair,
    Queues, Reports, Route, State, Wire,
};

use crate::entry::Entry;
use crate::numbers::Numbers;
use crate::owner::Owner;
use crate::resources::{Resources, Withheld};
use crate::schedule::Schedule;

#[derive(Default)]
pub struct Qps {
    /// The source of QP numbers, once the lane has joined the network.
    numbering: Option<(Slot, Numbers)>,
    entries: FxHashMap<Qpn, Box<Entry>>,
    schedule: Schedule,
    /// The routes on which QPs wait for the window.
    congested: Vec<Route>,
    /// A congested route has nothing in flight, so no ACK will come to give its waiters a turn.
    has_idle_window: bool,
}

impl Qps {
    pub fn number_from(&mut self, slot: Slot, secret: [u32; 4]) {
        self.numbering = Some((slot, Numbers::new(secret)));
    }

    /// Ignores `spec.qpn`, and returns the number that it has chosen.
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

    pub fn entry(&mut self, qpn: Qpn) -> Option<&mut Entry> {
        Some(self.entries.get_mut(&qpn)?)
    }

    pub fn remove(&mut self, qpn: Qpn, resources: &mut Resources) {
        self.publish(Some(qpn), resources);
        let Some(mut entry) = self.entries.remove(&qpn) else {
            return;
        };
        entry.run(resources, |qp, resources| qp.reset(resources));
        entry.detach(resources);
    }

    pub fn modify(
        &mut self,
        qpn: Qpn,
        new: &Attributes,
        mask: AttributeMask,
        resources: &mut Resources,
    ) -> Result<(), ModifyError> {
        (self.with(qpn, resources, |qp, host| qp.modify(new, mask, host))).transpose()?;
        let Some(&attributes) = self.get(qpn).map(QueuePair::attributes) else {
            return Ok(());
        };
        let (state, path, dest_qp) = (attributes.state, attributes.path, attributes.dest_qp);
        if matches!(state, State::Reset | State::Error) {
            resources.note_stopped_qp(qpn);
        }
        if state == State::Reset {
            self.publish(Some(qpn), resources);
        }
        let entry = self.entries.get_mut(&qpn).expect("it was there just now");
        let service = entry.qp.spec().service;
        entry.cause.take_if(|_| state != State::Error);
        if state == State::Reset {
            entry.detach(resources);
        } else if mask.contains(AttributeMask::AV) {
            resources.count_connection(*entry.peer.insert(path.destination), 1);
            // A stand-in for another process's XRC target is no connection of this program's.
            if !entry.owners.is_empty() {
                resources.note_connection(qpn, dest_qp);
            }
            entry.ring = resources.link.ring_to(path.destination, dest_qp);
            if let Some(site) = entry.ring.filter(|site| site.other_host().is_some())
                && let Some(reader) = resources.link.reader_at(site)
            {
                resources.neighbours.meet_elsewhere(reader, site);
            }
            if service.is_reliable() {
                let buffer = resources.link.buffer_of(path.destination, dest_qp);
                let route = resources.routes.join(path.destination, dest_qp, buffer);
                entry.route = Some(route);
                entry.qp.set_route(route, entry.ring.is_some());
            }
        }
        if entry.ring.is_some() && service == Service::Rc && state.receives() {
            entry.expose(resources);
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
        self.with_entry(qpn, |entry| entry.run(resources, input))
    }

    #[inline]
    pub fn with_entry<R>(&mut self, qpn: Qpn, f: impl FnOnce(&mut Entry) -> R) -> Option<R> {
        let entry = self.entries.get_mut(&qpn)?;
        let result = f(entry);
        self.schedule.update(&entry.qp, &mut entry.listed);
        Some(result)
    }

    /// Shows the program the completions and events whose ACKs have now left. With `only`, it shows
    /// all of that QP's instead, whether their ACKs have left or not.
    #[inline]
    pub fn publish(&mut self, only: Option<Qpn>, resources: &mut Resources) {
        let mut kept = 0;
        // A CQ that overruns fails its QP, whose flushed receives then join the list.
        for index in 0.. {
            let Some(&Withheld(qpn, psn, completion)) = resources.withheld.get(index) else {
                break;
            };
            let is_shown = self.entry(qpn).map(|entry| {
                let is_due = only.map_or_else(|| entry.qp.has_answered(psn), |only| only == qpn);
                match completion {
                    _ if !is_due => {}
                    None => entry.raise(QpEvent::LastWqeReached, resources),
                    Some((cq, completion)) => {
                        entry.run(resources, |_, host| host.complete(cq, &completion));
                        resources.cqs[cq].settle_one();
                    }
                }
                is_due
            });
            if is_shown == Some(false) {
                resources.withheld.swap(kept, index);
                kept += 1;
            }
        }
        resources.withheld.truncate(kept);
    }

    /// Returns whether the QP exists.
    #[inline]
    pub fn deliver(
        &mut self,
        qpn: Qpn,
        packet: &Packet,
        envelope: &Envelope,
        resources: &mut Resources,
    ) -> bool {
        let Some(entry) = self.entries.get_mut(&qpn) else {
            return false;
        };
        if envelope.traffic_class & cnp::ECN_BITS == cnp::ECN_CONGESTED {
            entry.run(resources, |qp, resources| {
                let Attributes { path, dest_qp, .. } = *qp.attributes();
                if qp.handle_mark(packet, envelope.source, resources)
                    && resources.send_signal(&path, dest_qp, &cnp::build(dest_qp))
                {
                    resources.count(Counter::CnpSent);
                }
            });
        }
        resources.observe_arrival(qpn, packet, |it| entry.handle_packet(packet, envelope, it));
        resources.note_arrival(&entry.qp, packet);
        let srq = entry.qp.shared_queue();
        if let Some(srq) = srq.and_then(|(id, _)| resources.srqs.get_mut(id.0)) {
            srq.check_limit();
        }
        self.schedule.update(&entry.qp, &mut entry.listed);
        true
    }

    pub fn give_turn(&mut self, qpn: Qpn) {
        if let Some(entry) = self.entries.get_mut(&qpn) {
            self.schedule.give_turn(qpn, &mut entry.listed);
        }
    }

    pub fn get(&self, qpn: Qpn) -> Option<&QueuePair> {
        Some(&self.entries.get(&qpn)?.qp)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().map(|entry| &**entry)
    }

    /// Whether the number is one that we have given out.
    pub fn has_had(&self, qpn: Qpn) -> bool {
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

    pub fn deadline(&self) -> Option<Instant> {
        self.schedule.deadline()
    }

    /// Moves stale timers at the front to their QPs' real deadlines. Timers are normally left to
    /// fire early, which only costs something when a sleeping thread has to wake for them.
    pub fn drop_early_timers(&mut self) {
        while let Some(&Reverse((at, qpn))) = self.schedule.timers.peek() {
            let entry = (self.entries.get_mut(&qpn)).filter(|entry| entry.listed.timer == Some(at));
            if entry.as_ref().and_then(|it| it.qp.deadline()) == Some(at) {
                return;
            }
            self.schedule.timers.pop();
            if let Some(entry) = entry {
                entry.listed.timer = None;
                self.schedule.update_waits(&entry.qp, &mut entry.listed);
            }
        }
    }

    /// Returns whether any timer was due.
    #[inline]
    pub fn handle_timers(&mut self, resources: &mut Resources) -> bool {
        self.deadline().is_some_and(|at| at <= resources.now) && self.run_due_timers(resources)
    }

    #[cold]
    fn run_due_timers(&mut self, resources: &mut Resources) -> bool {
        let mut was_due = false;
        while let Some((at, qpn)) = self.schedule.pop_due(resources.now) {
            let entry = self.entries.get_mut(&qpn);
            if entry.is_some_and(|it| it.listed.timer.take_if(|set| *set == at).is_some()) {
                self.with(qpn, resources, |qp, resources| qp.handle_timer(resources));
                was_due = true;
            }
        }
        was_due
    }

    /// Fills the outbox, first from the QPs that have waited for a window.
    pub fn transmit(&mut self, resources: &mut Resources) {
        if self.is_congested() {
            let mut congested = std::mem::take(&mut self.congested);
            congested.retain(|&route| self.serve_waiters(route, resources));
            self.congested = congested;
        }
        // The outbox's last place is kept for an ACK.
        while !self.schedule.ready.is_empty()
            && resources.room() > 1
            && let Some(qpn) = self.schedule.ready.pop_front()
        {
            let Some(entry) = self.entries.get_mut(&qpn) else {
                continue;
            };
            entry.listed.ready = false;
            if !resources.lets_send(qpn) {
                continue;
            }
            let backlog = entry.run(resources, |qp, resources| qp.transmit(resources));
            match (backlog, entry.route) {
                (Backlog::Ready, _) => self.schedule.give_turn(qpn, &mut entry.listed),
                (Backlog::Window, Some(route)) if !entry.listed.waiting => {
                    entry.listed.waiting = true;
                    resources.routes[route].waiters.push_back(qpn);
                    if !self.congested.contains(&route) {
                        // The window may remember a silence from before any QP waited for it, which
                        // says nothing about the packets that are in flight now.
                        resources.routes[route].window.take_silence();
                        self.congested.push(route);
                    }
                }
                _ => {}
            }
            self.schedule.update_waits(&entry.qp, &mut entry.listed);
        }
        let is_idle = |&route: &Route| {
            (resources.routes.get_mut(route)).is_some_and(|it| it.window.in_flight() == 0)
        };
        self.has_idle_window = self.congested.iter().any(is_idle);
    }

    /// Moves as many waiters to the front of the ready list as the window may have room for. If the
    /// peer has been silent, each of them tries a packet of its own. Returns whether any are left.
    fn serve_waiters(&mut self, route: Route, resources: &mut Resources) -> bool {
        let Some(peer) = resources.routes.get_mut(route) else {
            return false;
        };
        let is_silent = peer.window.take_silence();
        let free = peer.window.free_packets();
        let room = if is_silent { usize::MAX } else { free };
        let served = Vec::from_iter(peer.waiters.drain(..room.min(peer.waiters.len())));
        let are_any_left = !peer.waiters.is_empty();
        for qpn in served.into_iter().rev() {
            let Some(entry) = self.entries.get_mut(&qpn) else {
                continue;
            };
            entry.listed.waiting = false;
            if is_silent {
                entry.qp.leave_window(resources);
            }
            if !std::mem::replace(&mut entry.listed.ready, true) {
                self.schedule.ready.push_front(qpn);
            }
        }
        are_any_left
    }

    pub fn acknowledge(&mut self, resources: &mut Resources) {
        while let Some(qpn) = self.schedule.owe_acks.pop_if(|_| resources.room() != 0) {
            if let Some(entry) = self.entries.get_mut(&qpn) {
                entry.listed.owes_ack = false;
                entry.run(resources, |qp, resources| qp.acknowledge(resources));
            }
        }
    }
}
