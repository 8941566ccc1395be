//! The requester's other half: takes the peer's responses and completes requests.

use rxe_rs_packet::{Aeth, AtomicAckEth, NakCode, Operation, Packet, Syndrome};

use super::Requester;
use crate::flow::Congestion;
use crate::send_queue::{SendQueue, Sequence, psn};
use crate::{Action, Answers, Attributes, Counter, Host, Status};

impl Requester {
    /// Whether all of a run of READ responses is what comes next.
    pub fn awaits_run(&self, run: &Packet, queue: &SendQueue) -> bool {
        let end = self.acked + u64::from(run.count);
        run.bth.psn() == psn(self.acked)
            && end <= self.sent
            && queue.get(0).is_some_and(|wqe| end < wqe.end)
    }

    /// Fails with the status of the oldest request.
    pub fn handle_response(
        &mut self,
        packet: &Packet,
        attributes: &Attributes,
        queue: &mut SendQueue,
        host: &mut impl Host,
    ) -> Result<(), Status> {
        self.shortcut.is_overdue = false;
        let ahead = u64::try_from(packet.bth.psn().since(psn(self.acked))).ok();
        let Some(sequence) = ahead
            .map(|ahead| self.acked + ahead)
            .filter(|&sequence| sequence < self.sent)
        else {
            if self.answers != Answers::Some {
                self.answers = Answers::Stray(packet.bth.psn());
            }
            return Ok(());
        };
        self.answers = Answers::Some;
        let syndrome = match packet.get::<Aeth>().map(Aeth::syndrome) {
            Some(None) => {
                host.count(Counter::Malformed);
                return Ok(());
            }
            syndrome => syndrome.flatten().unwrap_or(Syndrome::Ack),
        };
        if syndrome == Syndrome::Nak(NakCode::Sequence)
            && packet.bth.ack_request()
            && packet.bth.hint() != 0
        {
            self.fill_gap(sequence, packet.bth.hint(), host);
            return Ok(());
        }
        // Any response also acknowledges all that came before it.
        let is_plain_ack = packet.opcode.operation == Operation::Ack && syndrome == Syndrome::Ack;
        let covered = sequence + u64::from(is_plain_ack);
        self.take_acknowledgement(covered, attributes, queue, host);
        if self.acked < covered {
            // An answer with data went missing. Only a step back shows a second loss.
            if self
                .beyond_gap
                .replace(sequence)
                .is_none_or(|last| sequence < last)
            {
                self.recover(Congestion::Loss, host);
            }
        } else {
            match syndrome {
                Syndrome::Ack if is_plain_ack => {}
                Syndrome::Ack => self.take_data(packet, attributes, queue, host)?,
                Syndrome::ReceiverNotReady(_) if self.retry.waits_for_receiver() => {}
                Syndrome::ReceiverNotReady(timer) => {
                    host.count(Counter::RnrReceived);
                    self.retry
                        .receiver_not_ready(timer, attributes, host.now())?;
                    self.rewind(host);
                    self.probing = true;
                }
                // A program written for a lossless fabric may allow no retries, so this spends
                // none. The ACK timeout runs on, and ends a connection that makes no progress.
                Syndrome::Nak(NakCode::Sequence) => self.fill_first_gap(packet.bth.hint(), host),
                Syndrome::Nak(NakCode::InvalidRequest) => return Err(Status::RemoteInvalidRequest),
                Syndrome::Nak(NakCode::RemoteAccess) => return Err(Status::RemoteAccess),
                Syndrome::Nak(NakCode::RemoteOperation) => return Err(Status::RemoteOperation),
            }
        }
        self.await_rest(attributes, host);
        Ok(())
    }

    #[inline]
    pub(super) fn await_rest(&mut self, attributes: &Attributes, host: &mut impl Host) {
        if self.next != self.acked {
            self.await_answer(attributes, host);
        }
    }

    /// It stops at a request that has an answer of its own.
    #[inline]
    pub(super) fn take_acknowledgement(
        &mut self,
        covered: Sequence,
        attributes: &Attributes,
        queue: &mut SendQueue,
        host: &mut impl Host,
    ) {
        while let Some(wqe) = queue
            .get(0)
            .filter(|wqe| self.acked < covered && !wqe.action.fetches())
        {
            self.advance(covered.min(wqe.end), attributes, queue, host);
        }
    }

    /// Places the READ or atomic response that the oldest request waits for.
    fn take_data(
        &mut self,
        packet: &Packet,
        attributes: &Attributes,
        queue: &mut SendQueue,
        host: &mut impl Host,
    ) -> Result<(), Status> {
        let wqe = queue.get(0).ok_or(Status::BadResponse)?;
        let original = packet
            .get::<AtomicAckEth>()
            .map(|eth| eth.original.get().to_ne_bytes());
        let data = match (&wqe.action, &original) {
            (Action::Atomic { .. }, Some(original)) => original,
            (Action::Read { .. } | Action::AtomicWrite { .. } | Action::Flush { .. }, None)
                if packet.opcode.operation == Operation::ReadResponse =>
            {
                packet.payload
            }
            _ => return Err(Status::BadResponse),
        };
        let end = self.acked + u64::from(packet.count);
        if data.len() != wqe.bytes(self.acked, end, attributes.mtu) as usize {
            return Err(Status::BadResponse);
        }
        let offset = wqe.offset(self.acked, attributes.mtu);
        let placed = queue.buffers(wqe).scatter(host.memory(), offset, data);
        placed.map_err(|_| Status::LocalProtection)?;
        self.advance(end, attributes, queue, host);
        Ok(())
    }

    /// Takes the oldest request as answered up to `end`.
    pub(super) fn advance(
        &mut self,
        end: Sequence,
        attributes: &Attributes,
        queue: &mut SendQueue,
        host: &mut impl Host,
    ) {
        let Some(wqe) = queue.get(0) else { return };
        let in_flight = wqe
            .cost(self.acked, end.min(self.next), attributes.mtu)
            .min(self.charged);
        self.charged -= in_flight;
        let now = host.now();
        let window = host.window(self.route);
        if let Some((_, sent_at)) = self.timed.take_if(|(timed, _)| *timed <= end) {
            window.observe_round_trip(now - sent_at, now);
        }
        window.refund(in_flight);
        window.grow(in_flight);

        self.acked = end;
        self.next = self.next.max(end);
        (self.probing, self.beyond_gap) = (false, None);
        self.retry.note_progress(self.next == end, now);
        while self.fetches.pop_front_if(|fetch| *fetch <= end).is_some() {}
        while self.parts.pop_front_if(|part| *part <= end).is_some() {}
        if end == wqe.end {
            match self.cursor {
                // A resend failed, but the first try had arrived.
                0 => self.failure = None,
                _ => self.cursor -= 1,
            }
            queue.finish(Status::Success, host);
        }
    }
}
