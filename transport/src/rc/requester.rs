//! Sends requests within the window, and goes back to the first unanswered packet on loss.

use std::collections::VecDeque;
use std::time::Instant;

use rxe_rs_packet::Mtu;

use super::retry::{Expiry, Retry};
use crate::outbound::Outbound;
use crate::qp::TURN_PACKETS;
use crate::send_queue::{SendQueue, Sequence, Wqe};
use crate::{Action, Attributes, Backlog, Counter, Host, QpSpec, Route, SendFlags, State, Status};

/// A long message asks for an ACK this often, so that the window keeps moving.
const ACK_INTERVAL: Sequence = 16;

/// A responder answers a READ at full speed, so a long one is asked for in parts of this size.
fn read_part(mtu: Mtu) -> Sequence {
    ((128 << 10) / mtu.bytes() as Sequence).min(64)
}

#[derive(Debug, Default)]
pub(crate) struct Requester {
    pub route: Route,
    /// Everything before this is answered.
    pub(super) acked: Sequence,
    /// The next to send, which is in the unfinished request at `cursor`.
    pub(super) next: Sequence,
    pub(super) cursor: usize,
    /// The furthest that `next` has been.
    pub(super) sent: Sequence,
    /// Where each READ or atomic packet in flight ends.
    pub(super) fetches: VecDeque<Sequence>,
    /// Our share of the window.
    pub(super) charged: u64,
    /// Sends one packet at a time until the peer answers.
    pub(super) probing: bool,
    /// The last response seen beyond a gap that we have already gone back for.
    pub(super) beyond_gap: Option<Sequence>,
    /// The request at `cursor` cannot be sent. It fails once those before it have completed.
    pub(super) failure: Option<Status>,
    pub(super) retry: Retry,
}

impl Requester {
    pub fn start_at(&mut self, sequence: Sequence) {
        (self.acked, self.next, self.sent) = (sequence, sequence, sequence);
    }

    pub fn has_work(&self, queue: &SendQueue) -> bool {
        queue.get(self.cursor).is_some()
    }

    /// Whether a request has begun and not completed.
    pub fn is_busy(&self, queue: &SendQueue) -> bool {
        queue.get(0).is_some_and(|wqe| wqe.first < self.sent)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry.deadline()
    }

    /// Fails with the status of the oldest request.
    pub fn transmit(
        &mut self,
        spec: &QpSpec,
        attributes: &Attributes,
        queue: &mut SendQueue,
        host: &mut impl Host,
    ) -> Result<Backlog, Status> {
        let before = self.next;
        let mut backlog = Backlog::Ready;
        for turn in 1..=TURN_PACKETS {
            if self.cursor == 0
                && attributes.state == State::ReadyToSend
                && queue.run_local(host)?
            {
                continue;
            }
            let Some(wqe) = queue
                .get(self.cursor)
                .filter(|wqe| self.may_send(wqe, attributes))
            else {
                backlog = Backlog::None;
                break;
            };
            let (sequence, mtu) = (self.next, attributes.mtu);
            let end = match wqe.action {
                Action::Read { .. } => {
                    // Parts keep their bounds in a retry, as the responder remembers them.
                    let part = read_part(mtu);
                    wqe.end.min(sequence + part - (sequence - wqe.first) % part)
                }
                _ => sequence + 1,
            };
            if host.room() == 0 {
                break;
            }
            let cost = wqe.cost(sequence, end, mtu);
            let window = host.window(self.route);
            if !window.admits(cost) {
                backlog = Backlog::Window;
                break;
            }
            // The last packet before any pause must be answered, or its share would stay taken.
            let pauses = !window.admits(2 * cost)
                || self.probing
                || turn == TURN_PACKETS
                || host.room() == 1;
            let ack_request = pauses || end == wqe.end || (end - wqe.first) % ACK_INTERVAL == 0;
            if let Err(status) = (Outbound {
                wqe,
                sequence,
                end,
                ack_request,
            })
            .send(spec, attributes, queue, host)
            {
                self.failure = Some(status);
                continue;
            }
            host.window(self.route).charge(cost);
            self.charged += cost;
            if wqe.action.fetches() {
                self.fetches.push_back(end);
            }
            self.next = end;
            self.cursor += usize::from(end == wqe.end);
        }
        if self.next != before {
            self.sent = self.sent.max(self.next);
            self.retry.await_answer(attributes, host.now());
        }
        match self.failure {
            Some(status) if self.cursor == 0 => Err(status),
            _ => Ok(backlog),
        }
    }

    fn may_send(&self, wqe: &Wqe, attributes: &Attributes) -> bool {
        let fenced = wqe.flags.contains(SendFlags::FENCE)
            && self.fetches.front().is_some_and(|&end| end <= wqe.first);
        let too_deep =
            wqe.action.fetches() && self.fetches.len() >= attributes.max_rd_atomic.max(1).into();
        // A request that sends nothing runs once it is the oldest.
        let is_local = wqe.first == wqe.end;
        let is_paused = attributes.state == State::SendDrain && wqe.first >= self.sent;
        let probe_is_out = self.probing && self.next != self.acked;
        !(fenced
            || is_local
            || is_paused
            || too_deep
            || probe_is_out
            || self.failure.is_some()
            || self.retry.waits_for_receiver())
    }

    /// Fails with the status of the oldest request.
    pub fn handle_timer(
        &mut self,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<(), Status> {
        match self.retry.expire(attributes, host.now())? {
            Some(Expiry::TimedOut) => {
                self.recover(host);
                self.probing = true;
            }
            Some(Expiry::Stalled) => {
                self.release_window(host);
                self.probing = true;
            }
            Some(Expiry::RnrOver) | None => {}
        }
        Ok(())
    }

    /// Packets were lost: slows down and sends them again.
    pub(super) fn recover(&mut self, host: &mut impl Host) {
        host.count(Counter::Retransmit);
        host.window(self.route).shrink();
        self.rewind(host);
    }

    pub(super) fn rewind(&mut self, host: &mut impl Host) {
        self.release_window(host);
        (self.next, self.cursor, self.failure) = (self.acked, 0, None);
        self.fetches.clear();
    }

    fn release_window(&mut self, host: &mut impl Host) {
        if self.charged != 0 {
            host.window(self.route)
                .refund(std::mem::take(&mut self.charged));
        }
    }

    pub fn stop(&mut self, host: &mut impl Host) {
        self.release_window(host);
        *self = Self::default();
    }
}
