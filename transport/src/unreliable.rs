//! UC and UD, which send at a pace and drop what they cannot deliver.

use std::time::Instant;

use rxe_rs_packet::{Deth, Envelope, Packet, Psn, Qpn, Service, hint};

use crate::backlog::TURN_PACKETS;
use crate::inbound::{Inbound, report_drop};
use crate::outbound::Outbound;
use crate::send_queue::{SendQueue, Sequence, psn};
use crate::{Action, Attributes, Backlog, Counter, Host, Mismatch, QpSpec, Refusal, State, Status};

#[derive(Debug, Default)]
pub(crate) struct Unreliable {
    /// The packets of the oldest request that are out.
    progress: Sequence,
    pub paused_until: Option<Instant>,
    pub expected: Psn,
    has_received: bool,
    /// How often packets were missing after the first.
    pub gaps: u64,
}

impl Unreliable {
    pub fn is_mid_message(&self) -> bool {
        self.progress != 0
    }

    /// Fails with the status of the oldest request.
    pub fn transmit(
        &mut self,
        spec: &QpSpec,
        attributes: &Attributes,
        queue: &mut SendQueue,
        host: &mut impl Host,
    ) -> Result<Backlog, Status> {
        for _ in 0..TURN_PACKETS {
            let may_start = attributes.state == State::ReadyToSend;
            if may_start && queue.run_local(host)? {
                continue;
            }
            let Some(wqe) = queue.get(0).filter(|_| may_start || self.is_mid_message()) else {
                return Ok(Backlog::None);
            };
            if host.room() == 0 {
                break;
            }
            let sequence = wqe.first + self.progress;
            let end = sequence + 1;
            let (path, dest_qp) = match &wqe.action {
                Action::Datagram { to, .. } => (&to.path, to.qpn),
                _ => (&attributes.path, attributes.dest_qp),
            };
            let cost = wqe.cost(sequence, end, attributes.mtu);
            let paced = host.pace(path, dest_qp, psn(sequence), cost);
            self.paused_until = paced.err();
            let Ok(asks_for_credit) = paced else {
                return Ok(Backlog::None);
            };
            let has_no_grh =
                spec.subnet.is_some() && spec.service == Service::Ud && path.hop_limit == 0;
            let sent = Outbound {
                wqe,
                sequence,
                end,
                ack_request: false,
                hint: (hint::ASKS_FOR_CREDIT * u8::from(asks_for_credit))
                    | (hint::HAS_NO_GRH * u8::from(has_no_grh)),
            }
            .send(spec, attributes, queue, host);
            self.progress = if sent.is_err() || end == wqe.end {
                0
            } else {
                self.progress + 1
            };
            sent?;
            if self.progress == 0 {
                queue.finish(Status::Success, host);
            }
        }
        Ok(Backlog::Ready)
    }

    /// Fails if a receive request did.
    pub fn receive(
        &mut self,
        packet: &Packet,
        envelope: &Envelope,
        spec: &QpSpec,
        attributes: &Attributes,
        inbound: &mut Inbound,
        host: &mut impl Host,
    ) -> Result<(), Refusal> {
        let placed = match packet.get::<Deth>() {
            Some(deth) if deth.qkey.get() != attributes.qkey => {
                report_drop(
                    packet,
                    Counter::Foreign,
                    Mismatch::Qkey(deth.qkey.get()),
                    host,
                );
                return Ok(());
            }
            Some(deth) => {
                let source_qp = Qpn::new(deth.source_qp.get());
                inbound.place_datagram(packet, envelope, source_qp, spec.subnet, host)
            }
            None => self.receive_connected(packet, attributes, inbound, host),
        };
        match placed {
            // Anyone may send a datagram, so one that is too long must not stop the QP.
            Err(Refusal::Receive(Status::LocalLength)) if packet.opcode.service == Service::Ud => {
                Ok(())
            }
            Ok(()) | Err(Refusal::Receive(_)) => placed,
            Err(refusal) => {
                inbound.report(refusal, packet, host);
                inbound.abandon();
                host.count(Counter::Undeliverable);
                Ok(())
            }
        }
    }

    fn receive_connected(
        &mut self,
        packet: &Packet,
        attributes: &Attributes,
        inbound: &mut Inbound,
        host: &mut impl Host,
    ) -> Result<(), Refusal> {
        let (psn, starts) = (packet.bth.psn(), packet.opcode.position.starts());
        let has_received = std::mem::replace(&mut self.has_received, true);
        if psn != self.expected {
            self.gaps += u64::from(has_received);
            let cause = Mismatch::Psn {
                expected: self.expected,
                found: psn,
            };
            // A UC responder takes any PSN that starts a message.
            match starts && !inbound.is_mid_message() {
                true => host.count(Counter::OutOfSequenceRequest),
                false => report_drop(packet, Counter::OutOfSequenceRequest, cause, host),
            }
        }
        if psn != self.expected || starts {
            inbound.abandon();
        }
        self.expected = psn + 1;
        if starts || inbound.is_mid_message() {
            inbound.place(packet, attributes, host)?;
        }
        Ok(())
    }
}
