//! A lane as the layers above it see it: calls on its QPs and SRQs, and arriving packets.

use std::sync::Arc;
use std::time::Instant;

use rxe_rs_link::{AsyncEventKind, Link, Slot};
use rxe_rs_memory::Regions;
use rxe_rs_os::Lock;
use rxe_rs_os::log::{Kind, Weight, defer};
use rxe_rs_packet::{
    Credit, Deth, Envelope, Gid, ImmDt, MULTICAST_QP, Operation, Packet, Qpn, hint,
};
use rxe_rs_transport::{
    AttributeMask, Attributes, Counter, Host, ModifyError, PostError, QpEvent, QueuePair,
    SendRequest, Sge, SrqId, State,
};

use crate::adversary::{Adversary, Due};
use crate::grants::Grants;
use crate::groups::Groups;
use crate::held::Held;
use crate::postings::Queue;
use crate::qps::Qps;
use crate::resources::Resources;

pub struct Lane<L> {
    pub qps: Qps,
    pub resources: Resources<L>,
    pub groups: Groups,
    held: Held,
    grants: Grants,
    socket_buffer: usize,
    /// [`Self::held`] may take as much as any buffer that credit has been given for.
    most_held: usize,
    /// How many packets of WRITEs have come. The program may wait for those on its memory.
    pub writes: u64,
    /// The last packet was a request that asked for no ACK, so its sender has more.
    pub expects_more: bool,
    /// A request has been posted that should not wait for later ones.
    pub has_awaited_post: bool,
}

fn lacks_receive<L: Link>(qp: &QueuePair, packet: &Packet, resources: &mut Resources<L>) -> bool {
    let needs_one = packet.opcode.operation == Operation::Send || packet.get::<ImmDt>().is_some();
    needs_one && !qp.has_receive(resources)
}

impl<L: Link> Lane<L> {
    pub fn new(link: L, regions: Arc<Lock<Regions>>, now: Instant) -> Self {
        Self {
            qps: Qps::default(),
            resources: Resources::new(link, regions, now),
            groups: Groups::default(),
            held: Held::default(),
            grants: Grants::default(),
            socket_buffer: 0,
            most_held: 0,
            writes: 0,
            expects_more: false,
            has_awaited_post: false,
        }
    }

    /// QPs can be made from here on. `secret` hides the order of their numbers.
    pub fn start(&mut self, slot: Slot, secret: [u32; 4], socket_buffer: usize) {
        self.qps.number_from(slot, secret);
        (self.socket_buffer, self.most_held) = (socket_buffer, socket_buffer);
    }

    /// Call it before the first post. An adversary needs the lane to have all of its CQs to itself.
    pub fn follow_requests(&mut self, adversary_seed: Option<u64>) {
        self.resources.postings = Some(Box::default());
        self.resources.adversary = adversary_seed.map(|seed| Adversary::new(seed).into());
    }

    /// Gives a QP an input, if it exists.
    #[inline]
    pub fn with_qp<R>(
        &mut self,
        qpn: Qpn,
        input: impl FnOnce(&mut QueuePair, &mut Resources<L>) -> R,
    ) -> Option<R> {
        self.qps.with(qpn, &mut self.resources, input)
    }

    pub fn modify_qp(
        &mut self,
        qpn: Qpn,
        new: &Attributes,
        mask: AttributeMask,
    ) -> Result<(), ModifyError> {
        self.qps.modify(qpn, new, mask, &mut self.resources)
    }

    pub fn remove_qp(&mut self, qpn: Qpn) {
        while self.held.pop(qpn).is_some() {}
        self.qps.remove(qpn, &mut self.resources);
        (self.resources.adversary.iter_mut()).for_each(|adversary| adversary.forget(qpn));
    }

    /// As a NIC's fatal error on the QP does.
    pub fn fail_qp(&mut self, qpn: Qpn) {
        self.with_qp(qpn, |_, resources| resources.raise(QpEvent::Fatal));
    }

    #[inline]
    pub fn post_send(&mut self, qpn: Qpn, request: &SendRequest) -> Result<(), PostError> {
        let post = |qp: &mut QueuePair, resources: &mut Resources<L>| {
            qp.post_send(request, resources)?;
            // A QP in error has flushed it already.
            if resources.postings.is_some() && qp.pending().0 != 0 {
                resources.follow_send(qp.spec(), request);
            }
            Ok(qp.is_newest_awaited())
        };
        self.has_awaited_post |= self.with_qp(qpn, post).unwrap_or(Ok(false))?;
        Ok(())
    }

    #[inline]
    pub fn post_receive(&mut self, qpn: Qpn, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let post = |qp: &mut QueuePair, resources: &mut Resources<L>| {
            qp.post_receive(id, sges, resources)?;
            if resources.postings.is_some() && qp.pending().1 != 0 {
                resources.follow_receive(Queue::Receives(qpn), id, qp.spec().domain(), sges);
            }
            Ok(())
        };
        self.with_qp(qpn, post).unwrap_or(Ok(()))?;
        if !self.held.is_empty() {
            self.release(qpn);
        }
        Ok(())
    }

    #[inline]
    pub fn post_srq_receive(&mut self, srq: SrqId, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        self.resources.srqs[srq.0].queue.post(id, sges)?;
        if self.resources.postings.is_some() {
            let domain = self.resources.srqs[srq.0].queue.domain();
            (self.resources).follow_receive(Queue::Shared(srq.0), id, domain, sges);
        }
        self.release_all();
        Ok(())
    }

    /// An XRC target that is halfway through a message to it fails.
    pub fn destroy_srq(&mut self, id: SrqId) {
        while self.resources.srqs[id.0].xrc.is_some()
            && let Some(qpn) = self.qps.find(|qp| {
                qp.shared_queue() == Some((id, true)) && qp.attributes().state != State::Error
            })
        {
            self.with_qp(qpn, |qp, resources| qp.abort(resources));
        }
        self.resources.stop_following(Queue::Shared(id.0));
        let srq = self.resources.srqs.remove(id.0);
        srq.owner.withdraw(|kind| kind == AsyncEventKind::SrqLimit);
    }

    /// Takes a packet whose ICRC is right. `bytes` are those of `packet`.
    #[inline(always)]
    pub fn handle_packet(&mut self, packet: &Packet, bytes: &[u8], envelope: &Envelope) {
        let qpn = packet.bth.dest_qp();
        if qpn == MULTICAST_QP {
            let mut index = 0;
            while let Some(member) = self.groups.member(envelope.destination, index) {
                self.deliver_or_hold(member, packet, bytes, envelope);
                index += 1;
            }
        } else if packet.opcode.service.is_reliable() {
            self.expects_more = !packet.bth.ack_request() && !packet.opcode.operation.is_response();
            if packet.opcode.operation == Operation::ReadRequest
                && self.resources.adversary.is_some()
                && self.qps.get(qpn).is_some()
            {
                self.resources.delay_read_answer(qpn);
            }
            self.deliver(qpn, packet, envelope);
        } else {
            self.deliver_or_hold(qpn, packet, bytes, envelope);
        }
    }

    /// Takes a CNP.
    pub fn handle_notice(&mut self, qpn: Qpn, source: Gid) {
        let taken = self.with_qp(qpn, |qp, resources| qp.handle_notice(source, resources));
        taken.unwrap_or_else(|| self.resources.count(Counter::UnknownQp));
    }

    /// A program that has completions to poll is likely to post again soon.
    fn deliver_or_hold(&mut self, qpn: Qpn, packet: &Packet, bytes: &[u8], envelope: &Envelope) {
        let resources = &mut self.resources;
        let is_outrun = self.qps.get(qpn).is_some_and(|qp| {
            lacks_receive(qp, packet, resources)
                && (qp.spec().receive_cq).is_some_and(|cq| !resources.cq(cq).is_empty())
        });
        if packet.opcode.service.is_reliable() || !is_outrun && self.held.first(qpn).is_none() {
            return self.deliver(qpn, packet, envelope);
        }
        self.held
            .push(qpn, envelope, bytes, self.resources.ledger.now);
        self.release(qpn);
        while let Some(hog) = self.held.hog(self.most_held) {
            self.deliver_first_held(hog);
        }
    }

    /// Delivers the QP's held packets, as far as they can be taken or can wait no longer.
    /// If it could be inlined, each crate that posts receives would get its own receive path.
    #[cold]
    #[inline(never)]
    fn release(&mut self, qpn: Qpn) {
        while let Some(held) = self.held.first(qpn) {
            let must_wait = held.until > self.resources.ledger.now
                && (self.qps.get(qpn).zip(Packet::parse(&held.bytes).ok()))
                    .is_some_and(|(qp, packet)| lacks_receive(qp, &packet, &mut self.resources));
            if must_wait {
                return;
            }
            self.deliver_first_held(qpn);
        }
    }

    #[inline]
    fn release_all(&mut self) {
        if !self.held.is_empty() {
            self.held
                .qps()
                .into_iter()
                .for_each(|qpn| self.release(qpn));
        }
    }

    fn deliver_first_held(&mut self, qpn: Qpn) {
        if let Some(held) = self.held.pop(qpn)
            && let Ok(packet) = Packet::parse(&held.bytes)
        {
            self.deliver(qpn, &packet, &held.envelope);
        }
    }

    #[inline]
    fn deliver(&mut self, qpn: Qpn, packet: &Packet, envelope: &Envelope) {
        let is_delivered = self.qps.deliver(qpn, packet, envelope, &mut self.resources);
        if packet.bth.hint() & hint::ASKS_FOR_CREDIT != 0 && !packet.opcode.service.is_reliable() {
            self.give_credit(packet, envelope);
        }
        let ledger = &mut self.resources.ledger;
        if is_delivered {
            self.writes += u64::from(packet.opcode.operation == Operation::Write);
            ledger.add(Counter::Received, packet.count.into());
            ledger.add(Counter::ReceivedBytes, packet.wire_len() as u64);
        } else {
            ledger.add(Counter::UnknownQp, packet.count.into());
            explain_stray(packet, envelope, self.qps.has_had(qpn));
        }
    }

    /// A packet that is held asks only once it has been delivered, so its sender waits too.
    #[cold]
    fn give_credit(&mut self, packet: &Packet, envelope: &Envelope) {
        let receiver = packet.bth.dest_qp();
        let sender = self.qps.get(receiver).map(|qp| match packet.get::<Deth>() {
            Some(deth) => Qpn::new(deth.source_qp.get()),
            None => qp.attributes().dest_qp,
        });
        if let Some(sender) = sender {
            let (asker, now) = (
                (envelope.source, Slot::of(sender)),
                self.resources.ledger.now,
            );
            // A neighbour's packets wait in a ring, which may hold more than the socket.
            let buffer =
                (self.resources.link.buffer_of(envelope.source, sender)).max(self.socket_buffer);
            self.most_held = self.most_held.max(buffer);
            let credit = Credit {
                sender,
                receiver,
                psn: packet.bth.psn(),
                bytes: self.grants.grant(asker, buffer, now),
            };
            self.resources.send_credit(credit, envelope);
        }
    }

    /// Returns whether any QP's was due.
    #[inline]
    pub fn handle_timers(&mut self) -> bool {
        self.release_all();
        let was_due = self.resources.adversary.is_some() && self.end_adversarys_delays();
        self.qps.handle_timers(&mut self.resources) != 0 || was_due
    }

    #[cold]
    fn end_adversarys_delays(&mut self) -> bool {
        let (now, mut was_due) = (self.resources.ledger.now, false);
        while let Some(due) = (self.resources.adversary.as_mut()).and_then(|it| it.pop_due(now)) {
            was_due = true;
            match due {
                Due::Qp(qpn) => self.qps.give_turn(qpn),
                Due::Cq(cq) => self.resources.release(cq),
            }
        }
        was_due
    }

    /// Fills the link from the QPs that are ready.
    #[inline]
    pub fn transmit(&mut self) {
        self.qps.transmit(&mut self.resources);
    }

    /// For UDP, call it after [`Self::transmit`], so that an ACK can end a GSO batch. Sent ahead of an
    /// answer, it would add half as much latency again.
    #[inline]
    pub fn acknowledge(&mut self) {
        self.qps.acknowledge(&mut self.resources);
    }

    /// When a timer is next due.
    pub fn deadline(&self) -> Option<Instant> {
        self.qps
            .deadline()
            .into_iter()
            .chain(self.held.deadline())
            .chain(
                self.resources
                    .adversary
                    .as_ref()
                    .and_then(|it| it.deadline()),
            )
            .min()
    }
}

/// For a packet whose QP does not exist. If that `has_gone`, this is the end of a teardown. RC tells
/// its own sender.
#[cold]
pub fn explain_stray(packet: &Packet, envelope: &Envelope, has_gone: bool) {
    let (service, operation) = (packet.opcode.service, packet.opcode.operation);
    let weight = if has_gone || service.is_reliable() {
        Weight::Routine
    } else {
        Weight::Mistake
    };
    defer(weight, Kind::new("stray", ()), || {
        format!(
            "a packet ({service} {operation}) from {} is dropped: this host has no QP {}: check the QP number that the sender was given, and its byte order",
            envelope.source.ip(),
            packet.bth.dest_qp()
        )
    });
}
