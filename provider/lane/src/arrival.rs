//! The inputs that no call of the program causes: arriving packets, and timers that are due.

use rxe_rs_link::{Built, Slot, Tap};
use rxe_rs_os::log::{Kind, Weight, defer};
use rxe_rs_packet::{
    Credit, Deth, Envelope, Gid, MULTICAST_QP, Opcode, Operation, Packet, Qpn, cnp, hint,
};
use rxe_rs_transport::{Counter, Path, QueuePair, Reports};

use crate::lane::{Lane, LastPacket};
use crate::resources::Resources;

fn lacks_receive(qp: &QueuePair, packet: &Packet, resources: &mut Resources) -> bool {
    packet.needs_receive() && !qp.has_receive(resources)
}

impl Lane {
    /// Lends out the tap that arriving packets must pass before [`Self::handle_packet`].
    #[inline]
    pub fn with_inbound_tap<R>(&mut self, call: impl FnOnce(&mut Tap, &mut Self) -> R) -> R {
        let mut tap = std::mem::take(&mut self.resources.observers.inbound);
        let result = call(&mut tap, self);
        self.resources.observers.inbound = tap;
        result
    }

    #[inline]
    pub fn take_last_packet(&mut self) -> LastPacket {
        std::mem::take(&mut self.last_packet)
    }

    /// Takes a packet whose ICRC is right. `bytes` are those of `packet`.
    #[inline(always)]
    pub fn handle_packet(&mut self, packet: &Packet, bytes: &[u8], envelope: &Envelope) {
        let qpn = packet.bth.dest_qp();
        if qpn == MULTICAST_QP {
            for index in 0..self.groups.get(&envelope.destination).map_or(0, Vec::len) {
                let member = self.groups[&envelope.destination][index];
                self.deliver_or_hold(member, packet, bytes, envelope);
            }
        } else if packet.opcode.service.is_reliable() {
            match packet.opcode.operation {
                operation if operation.is_response() => {}
                _ if !packet.bth.ack_request() => self.last_packet = LastPacket::Unfinished,
                Operation::Write if !packet.needs_receive() => self.last_packet = LastPacket::Write,
                _ => self.last_packet = LastPacket::Other,
            }
            self.deliver(qpn, packet, envelope);
        } else {
            let Opcode {
                operation,
                position,
                ..
            } = packet.opcode;
            if operation == Operation::Write && position.ends() && !packet.needs_receive() {
                self.last_packet = LastPacket::Write;
            }
            self.deliver_or_hold(qpn, packet, bytes, envelope);
        }
    }

    /// Runs the timers that are due. Returns whether any of them was a QP's, a CQ's or the adversary's.
    #[inline]
    pub fn handle_timers(&mut self) -> bool {
        self.release_all();
        self.resources.link.handle_timer(self.resources.now);
        self.resources.neighbours.handle_timer(self.resources.now);
        let mut was_due = self.resources.end_moderations();
        while let Some(resumed) = self.resources.poll_resumed() {
            resumed.into_iter().for_each(|qpn| self.qps.give_turn(qpn));
            was_due = true;
        }
        self.qps.handle_timers(&mut self.resources) || was_due
    }

    pub fn handle_cnp(&mut self, qpn: Qpn, source: Gid) {
        let taken = self.with_qp(qpn, |qp, resources| qp.handle_cnp(source, resources));
        taken.unwrap_or_else(|| self.resources.count(Counter::UnknownQp));
    }

    /// Holds a UC or UD packet that finds no receive request while the QP's CQ has entries, since a
    /// program that has yet to poll those is likely to post again soon.
    fn deliver_or_hold(&mut self, qpn: Qpn, packet: &Packet, bytes: &[u8], envelope: &Envelope) {
        let resources = &mut self.resources;
        let is_outrun = self.qps.get(qpn).is_some_and(|qp| {
            lacks_receive(qp, packet, resources)
                && (qp.spec().receive_cq).is_some_and(|cq| !resources.cqs[cq].is_empty())
        });
        if packet.opcode.service.is_reliable() || !is_outrun && self.held.first(qpn).is_none() {
            return self.deliver(qpn, packet, envelope);
        }
        if is_outrun {
            self.resources.note_held(qpn);
        }
        Built(bytes, packet.count)
            .split(|it| self.held.push(qpn, envelope, it, self.resources.now));
        self.release(qpn);
        while let Some(hog) = self.held.hog(self.most_held) {
            self.deliver_first_held(hog);
        }
    }

    /// Delivers the QP's held packets for which it has receive requests, or whose time is up.
    #[cold]
    pub(crate) fn release(&mut self, qpn: Qpn) {
        while let Some(held) = self.held.first(qpn) {
            let must_wait = held.until > self.resources.now
                && (self.qps.get(qpn).zip(Packet::parse(&held.bytes).ok()))
                    .is_some_and(|(qp, packet)| lacks_receive(qp, &packet, &mut self.resources));
            if must_wait {
                return;
            }
            self.deliver_first_held(qpn);
        }
    }

    #[inline]
    pub(crate) fn release_all(&mut self) {
        if !self.held.is_empty() {
            (self.held.qps().into_iter()).for_each(|qpn| self.release(qpn));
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
        if !is_delivered {
            (self.resources.counters).add(Counter::UnknownQp, packet.count.into());
            explain_stray(packet, envelope, self.qps.has_had(qpn));
        }
    }

    /// Answers a packet that asks for credit. A held packet is answered only once it has been
    /// delivered, so that its sender waits too.
    #[cold]
    fn give_credit(&mut self, packet: &Packet, envelope: &Envelope) {
        let receiver = packet.bth.dest_qp();
        let sender = self.qps.get(receiver).map(|qp| match packet.get::<Deth>() {
            Some(deth) => Qpn::new(deth.source_qp.get()),
            None => qp.attributes().dest_qp,
        });
        if let Some(sender) = sender {
            let asker = (envelope.source, Slot::of(sender));
            // A neighbour's packets wait in a ring, which may hold more than the socket.
            let buffer =
                (self.resources.link.buffer_of(envelope.source, sender)).max(self.socket_buffer);
            self.most_held = self.most_held.max(buffer);
            let credit = Credit {
                sender,
                receiver,
                psn: packet.bth.psn(),
                bytes: self.grants.grant(asker, buffer, self.resources.now),
            };
            let back = Path {
                source: envelope.destination,
                destination: envelope.source,
                traffic_class: cnp::ECN_CAPABLE,
                ..Path::default()
            };
            self.with_qp(receiver, |_, resources| {
                resources.send_signal(&back, sender, &credit.build())
            });
        }
    }
}

/// Explains the drop of a packet whose QP does not exist. That is routine if the QP `has_gone`, as
/// in any teardown, and for RC, whose sender gets an error of its own.
#[cold]
pub fn explain_stray(packet: &Packet, envelope: &Envelope, has_gone: bool) {
    let (service, operation) = (packet.opcode.service, packet.opcode.operation);
    let weight = match has_gone || service.is_reliable() {
        true => Weight::Routine,
        false => Weight::Mistake,
    };
    defer(weight, Kind::new("stray", ()), || {
        format!(
            "a packet ({service} {operation}) from {} is dropped: this host has no QP {}: check the QP number that the sender was given, and its byte order",
            envelope.source.ip(),
            packet.bth.dest_qp()
        )
    });
}
