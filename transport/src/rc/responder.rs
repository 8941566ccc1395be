//! Carries out the peer's requests, each once and in PSN order.

use std::cmp::Ordering;
use std::collections::VecDeque;

use rxe_rs_packet::{Aeth, NakCode, Operation, Packet, Psn, Service, Syndrome, hint};

use super::fetches::{atomic, atomic_write, flush, read};
use super::kept::{Kept, MOST_GAPS, gap_len};
use super::replies::{Data, Replies, Reply};
use crate::inbound::{Inbound, named_queue};
use crate::{Attributes, Counter, Domain, Flaw, Host, Refusal, Route, Sge, Status, limits};

#[derive(Clone, Copy, Debug, Default)]
enum Sequencing {
    #[default]
    InOrder,
    /// We have sent a NAK for a gap, and this was the last PSN seen beyond it.
    Gap(Psn),
    /// We have sent an RNR NAK, and the packets behind that one need no NAK of their own.
    NotReady,
}

#[derive(Debug, Default)]
pub(crate) struct Responder {
    pub expected: Psn,
    /// Counts finished messages.
    pub msn: u32,
    sequencing: Sequencing,
    /// The start of the READs and atomics that have come since the last SEND or WRITE. No ACK may
    /// name one of them, as the kernel's rxe would then complete it without its lost response.
    fetches_from: Option<Psn>,
    kept: Kept,
    /// The requester has shown that it sends only what is missing.
    peer_fills_gaps: bool,
    /// The last request has let its ACK wait.
    pub owes_late_ack: bool,
    replies: Replies,
    /// The answers to the latest atomics, which must never run twice.
    atomics: VecDeque<Reply>,
}

impl Responder {
    pub fn set_route(&mut self, route: Route) {
        self.kept.route = route;
    }

    /// A failure ends the connection. Its NAK, if it has one, is queued.
    pub fn handle_request(
        &mut self,
        packet: &Packet,
        xrc_domain: Option<u32>,
        attributes: &Attributes,
        inbound: &mut Inbound,
        host: &mut impl Host,
    ) -> Result<(), Refusal> {
        let psn = packet.bth.psn();
        match psn.since(self.expected).cmp(&0) {
            Ordering::Less => {
                let named = xrc_domain.and_then(|domain| named_queue(packet, domain, host));
                let domain = Domain {
                    pd: named.map_or(inbound.domain.pd, |queue| queue.pd),
                    ..inbound.domain
                };
                self.handle_duplicate(packet, domain, attributes, host);
            }
            Ordering::Greater => self.handle_gap(packet, host),
            Ordering::Equal => match self.execute(packet, xrc_domain, attributes, inbound, host) {
                Ok(()) => self.sequencing = Sequencing::InOrder,
                Err(Refusal::NoReceive) => {
                    host.count(Counter::RnrSent);
                    self.sequencing = Sequencing::NotReady;
                    self.kept.clear(host);
                    self.answer(psn, Syndrome::ReceiverNotReady(attributes.rnr_timer));
                }
                Err(refusal) => {
                    let code = match refusal {
                        // The specification has no NAK for a key that cannot be invalidated.
                        Refusal::Receive(Status::WindowBind) => return Err(refusal),
                        Refusal::Access | Refusal::Receive(Status::LocalAccess) => {
                            NakCode::RemoteAccess
                        }
                        Refusal::Receive(Status::LocalProtection) => NakCode::RemoteOperation,
                        _ => NakCode::InvalidRequest,
                    };
                    self.answer(psn, Syndrome::Nak(code));
                    return Err(refusal);
                }
            },
        }
        Ok(())
    }

    fn execute(
        &mut self,
        packet: &Packet,
        xrc_domain: Option<u32>,
        attributes: &Attributes,
        inbound: &mut Inbound,
        host: &mut impl Host,
    ) -> Result<(), Refusal> {
        let psn = self.expected;
        xrc_domain
            .map(|domain| inbound.aim(packet, domain, host))
            .transpose()?;
        let domain = inbound.domain;
        if matches!(packet.opcode.operation, Operation::Send | Operation::Write) {
            inbound
                .place(packet, attributes, host)
                .map_err(|refusal| inbound.blame_receive(refusal, packet, host))?;
            self.msn = self.msn.wrapping_add(packet.opcode.position.ends().into());
            (self.expected, self.fetches_from) = (packet.last_psn() + 1, None);
            // A NAK that has not left yet is out of date.
            let (is_asked, hint) = (packet.bth.ack_request(), packet.bth.hint());
            let may_wait = hint & hint::ACK_MAY_WAIT != 0;
            self.peer_fills_gaps |= hint & hint::FILLS_GAPS != 0;
            if is_asked && !may_wait || self.replies.acknowledgement.is_some() {
                self.answer(packet.last_psn(), Syndrome::Ack);
            } else {
                self.owes_late_ack |= is_asked;
            }
            return Ok(());
        }
        let flaws = [
            (inbound.is_mid_message(), Flaw::Framing),
            (attributes.max_dest_rd_atomic == 0, Flaw::NoReadDepth),
            (self.replies.is_full(), Flaw::TooManyReads),
        ];
        if let Some((_, flaw)) = flaws.into_iter().find(|(applies, _)| *applies) {
            return Err(Refusal::InvalidRequest(flaw));
        }
        let data = match packet.opcode.operation {
            Operation::ReadRequest => read(packet, domain, attributes, host.memory())?,
            Operation::AtomicWrite => atomic_write(packet, domain, attributes, host.memory())?,
            Operation::Flush => flush(packet, domain, attributes, host.memory())?,
            _ => atomic(packet, domain, attributes, host.memory())?,
        };
        self.msn = self.msn.wrapping_add(1);
        let reply = Reply {
            psn,
            msn: self.msn,
            data,
            repeated: false,
        };
        if let Data::Atomic { .. } = data {
            if self.atomics.len() == limits::READS.into() {
                self.atomics.pop_front();
            }
            self.atomics.push_back(Reply {
                repeated: true,
                ..reply
            });
        }
        self.fetches_from.get_or_insert(psn);
        self.expected = reply.end(attributes.mtu);
        self.replies.with_data.push_back(reply);
        (self.replies.acknowledgement, self.owes_late_ack) = (None, false);
        Ok(())
    }

    fn handle_duplicate(
        &mut self,
        packet: &Packet,
        domain: Domain,
        attributes: &Attributes,
        host: &mut impl Host,
    ) {
        host.count(Counter::DuplicateRequest);
        let psn = packet.bth.psn();
        let reply = match packet.opcode.operation {
            Operation::ReadRequest => read(packet, domain, attributes, host.memory())
                .ok()
                .map(|data| Reply {
                    psn,
                    msn: self.msn,
                    data,
                    repeated: true,
                })
                .filter(|reply| self.expected.since(reply.end(attributes.mtu)) >= 0),
            Operation::AtomicWrite | Operation::Flush => Some(Reply {
                psn,
                msn: self.msn,
                data: Data::read(domain, Sge::default()),
                repeated: true,
            }),
            Operation::CompareSwap | Operation::FetchAdd => {
                self.atomics.iter().rfind(|reply| reply.psn == psn).copied()
            }
            _ => {
                if packet.bth.ack_request() && self.replies.acknowledgement.is_none() {
                    let end = self.fetches_from.unwrap_or(self.expected);
                    self.answer(end - 1, Syndrome::Ack);
                }
                None
            }
        };
        if let Some(reply) = reply {
            self.replies.repeat(reply, attributes.mtu);
        }
    }

    #[cold]
    fn handle_gap(&mut self, packet: &Packet, host: &mut impl Host) {
        let psn = packet.bth.psn();
        let is_news = match self.sequencing {
            Sequencing::NotReady => return,
            // It was sent for a later gap, and tells nothing of the first.
            _ if packet.bth.hint() & hint::FILLS_GAPS != 0 && self.has_kept() => {
                return self.kept.insert(packet, self.expected, host);
            }
            Sequencing::InOrder => true,
            // With no step forward, the requester has resent and lost again, or has missed our NAK.
            Sequencing::Gap(last) => psn.since(last) <= 0,
        };
        self.sequencing = Sequencing::Gap(psn);
        let after_last = self.kept.last().map(|last| last + 1);
        self.kept.insert(packet, self.expected, host);
        let later_gap = (after_last
            .filter(|_| self.peer_fills_gaps && self.kept.last() == Some(psn)))
        .map(|start| (start, gap_len(start, psn)))
        .filter(|&(_, len)| len != 0 && self.replies.later_gaps.len() < MOST_GAPS);
        self.replies.later_gaps.extend(later_gap);
        if is_news {
            self.report_gap(host);
        }
    }

    fn report_gap(&mut self, host: &mut impl Host) {
        host.count(Counter::OutOfSequenceRequest);
        let aeth = Aeth::new(Syndrome::Nak(NakCode::Sequence), self.msn);
        self.replies.acknowledgement = Some((self.expected, aeth, self.kept.gap(self.expected)));
    }

    #[inline]
    pub fn has_kept(&self) -> bool {
        !self.kept.is_empty()
    }

    /// The packet that was kept, if its turn has come.
    pub fn take_kept(&mut self, host: &mut impl Host) -> Option<Vec<u8>> {
        self.kept.take(self.expected, host)
    }

    pub fn recycle(&self, bytes: Vec<u8>, host: &mut impl Host) {
        self.kept.recycle(bytes, host);
    }

    /// Call it once the packets behind one gap have been carried out.
    pub fn report_next_gap(&mut self, host: &mut impl Host) {
        if let Some(last) = self.kept.last() {
            self.sequencing = Sequencing::Gap(last);
            self.report_gap(host);
        }
    }

    pub fn forget_kept(&mut self, host: &mut impl Host) {
        self.kept.clear(host);
    }

    pub fn skip_to(&mut self, next: Psn) {
        (self.expected, self.sequencing) = (next, Sequencing::InOrder);
        (self.replies.acknowledgement, self.fetches_from) = (None, None);
    }

    pub fn hasten_ack(&mut self) {
        if std::mem::take(&mut self.owes_late_ack) && self.replies.acknowledgement.is_none() {
            self.answer(self.expected - 1, Syndrome::Ack);
        }
    }

    fn answer(&mut self, psn: Psn, syndrome: Syndrome) {
        self.owes_late_ack = false;
        self.replies.acknowledgement = Some((psn, Aeth::new(syndrome, self.msn), 0));
    }

    /// Sends READ and atomic responses. A failure ends the connection; its NAK is queued.
    pub fn transmit(
        &mut self,
        service: Service,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<(), Refusal> {
        self.replies
            .send_data(service, attributes, host)
            .map_err(|psn| {
                self.drop_data();
                self.answer(psn, Syndrome::Nak(NakCode::RemoteAccess));
                Refusal::Access
            })
    }

    pub fn acknowledge(&mut self, service: Service, attributes: &Attributes, host: &mut impl Host) {
        self.replies.send_acknowledgement(service, attributes, host);
    }

    pub fn owes_data(&self) -> bool {
        !self.replies.with_data.is_empty()
    }

    pub fn owes_acknowledgement(&self) -> bool {
        self.replies.acknowledgement.is_some() || !self.replies.later_gaps.is_empty()
    }

    pub fn drop_data(&mut self) {
        self.replies.with_data.clear();
    }
}
