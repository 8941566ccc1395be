//! Chooses the one-sided requests that go straight to the memory of a peer on this host.

use super::Requester;
use super::one_sided::{FEW, LONG, Step, one_sided};
use crate::backlog::TURN_PACKETS;
use crate::send_queue::{SendQueue, Wqe, psn};
use crate::{Answers, Attributes, Declined, DirectOperation, DirectRequest, Host, State, Status};

/// Of one turn.
const MOST_BYTES: u32 = 1 << 20;

impl Requester {
    /// Takes the responder's progress as an ACK, which it may not have sent yet.
    pub(super) fn read_progress(
        &mut self,
        attributes: &Attributes,
        queue: &mut SendQueue,
        host: &mut impl Host,
    ) {
        let ahead = (host.peer_progress(attributes))
            .and_then(|next| u64::try_from(next.since(psn(self.acked))).ok());
        if let Some(ahead) = ahead.filter(|&ahead| ahead != 0 && self.acked + ahead <= self.sent) {
            self.answers = Answers::Some;
            self.take_acknowledgement(self.acked + ahead, attributes, queue, host);
            self.await_rest(attributes, host);
        }
    }

    /// Fails with the status of the oldest request.
    #[inline]
    pub(super) fn try_shortcut(
        &mut self,
        attributes: &Attributes,
        queue: &mut SendQueue,
        host: &mut impl Host,
    ) -> Result<Step, Status> {
        let is_overdue = self.shortcut.is_overdue;
        let index = |requester: &Self| if is_overdue { 0 } else { requester.cursor };
        let is_worthwhile = |wqe: &Wqe| match one_sided(wqe) {
            None => false,
            Some(_) if is_overdue => true,
            Some((DirectOperation::Atomic(_), _)) => false,
            Some(_) => {
                wqe.first >= self.sent && (wqe.len >= LONG || queue.unfinished().len() <= FEW)
            }
        };
        let is_chosen = (queue.get(index(self)))
            .is_some_and(|wqe| is_worthwhile(wqe) && self.shortcut.declined != Some(wqe.first));
        if !is_chosen || attributes.state != State::ReadyToSend || self.failure.is_some() {
            return Ok(Step::Packets);
        }
        if index(self) != 0 {
            self.read_progress(attributes, queue, host);
        }
        self.take_shortcut(index(self), attributes, queue, host)
    }

    fn take_shortcut(
        &mut self,
        index: usize,
        attributes: &Attributes,
        queue: &mut SendQueue,
        host: &mut impl Host,
    ) -> Result<Step, Status> {
        let Some((wqe, (operation, remote))) =
            queue.get(index).zip(queue.get(index).and_then(one_sided))
        else {
            return Ok(Step::Packets);
        };
        let (first, end) = (self.acked.max(wqe.first), wqe.end);
        let (earlier, copied) = self.shortcut.copied;
        let start =
            (wqe.offset(first, attributes.mtu)).max(if earlier == wqe.first { copied } else { 0 });
        // The last word must land whole, and so the last part is never short.
        let is_last = wqe.len - start < MOST_BYTES + LONG;
        let part = start..if is_last { wqe.len } else { start + MOST_BYTES };
        let request = DirectRequest {
            domain: queue.buffers(wqe).domain,
            attributes,
            operation,
            remote,
            local: queue.payload(wqe),
            part: part.clone(),
            first: psn(first),
            end: psn(if is_last { end } else { first }),
            is_oldest: index == 0,
            is_repeat: wqe.first < self.sent,
        };
        let outcome = match queue.validate(wqe, attributes.mtu, host.memory()) {
            Ok(()) => host.carry_out(&request),
            Err(_) => Err(Declined::Refused),
        };
        let original = match outcome {
            Ok(original) => original,
            Err(Declined::NotYet) if index != 0 && wqe.len >= LONG => return Ok(Step::Wait),
            Err(_) => {
                self.shortcut.declined = Some(wqe.first);
                return Ok(Step::Packets);
            }
        };
        self.answers = Answers::Some;
        if let DirectOperation::Atomic(_) = operation {
            (queue
                .buffers(wqe)
                .scatter(host.memory(), 0, &original.to_ne_bytes()))
            .map_err(|_| Status::LocalProtection)?;
        }
        self.shortcut.copied = (wqe.first, part.end);
        if is_last {
            (self.sent, self.timed) = (self.sent.max(end), None);
            self.advance(end, attributes, queue, host);
            self.await_rest(attributes, host);
        }
        Ok(Step::Copied(
            part.len() * TURN_PACKETS / MOST_BYTES as usize,
        ))
    }
}
