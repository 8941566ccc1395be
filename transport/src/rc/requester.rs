//! Sends requests within the window, and goes back to the first unanswered packet on loss.

use std::collections::VecDeque;
use std::time::Instant;

use rxe_rs_packet::Mtu;

use super::retry::{Expiry, Retry};
use super::shortcut::{Shortcut, Step, is_long_one_sided};
use crate::backlog::TURN_PACKETS;
use crate::flow::{self, Congestion};
use crate::outbound::{Middles, Outbound};
use crate::send_queue::{SendQueue, Sequence, Wqe};
use crate::{
    Action, Answers, Attributes, Backlog, Counter, Host, QpSpec, Route, SendFlags, State, Status,
    Window,
};

/// An ACK is asked for this many times in each window, so that the window keeps moving.
const ACKS_PER_WINDOW: u64 = 4;
/// At least this often, since completions wait for it.
const MOST_UNASKED: u64 = 512 << 10;
/// A responder answers a READ at full speed, so a long one is asked for in parts.
const PARTS_PER_WINDOW: u64 = 3;

fn most_unasked(window: &Window) -> u64 {
    (window.size() / ACKS_PER_WINDOW).min(MOST_UNASKED)
}

#[derive(Debug, Default)]
pub(crate) struct Requester {
    pub(super) route: Route,
    pub answers: Answers,
    /// Everything before this is answered.
    pub(super) acked: Sequence,
    /// The next to send, which is in the unfinished request at `cursor`.
    pub(super) next: Sequence,
    pub(super) cursor: usize,
    /// The furthest that `next` has been.
    pub(super) sent: Sequence,
    /// Where each READ or atomic packet in flight ends.
    pub(super) fetches: VecDeque<Sequence>,
    /// Where each part of a READ that was ever asked for ends. A retry keeps to these, as the
    /// responder remembers them.
    pub(super) parts: VecDeque<Sequence>,
    /// The cost of the packets since the last one that asked for an ACK.
    unasked: u64,
    /// The end of a packet whose round trip is being measured.
    pub(super) timed: Option<(Sequence, Instant)>,
    /// How many of the last and the first unanswered packets to send again.
    pub(super) repeats: u8,
    /// Our share of the window.
    pub(super) charged: u64,
    /// Sends one packet at a time until the peer answers.
    pub(super) probing: bool,
    /// The last response seen beyond a gap that we have already gone back for.
    pub(super) beyond_gap: Option<Sequence>,
    /// The request at `cursor` cannot be sent. It fails once those before it have completed.
    pub(super) failure: Option<Status>,
    pub(super) retry: Retry,
    pub(super) shortcut: Shortcut,
}

impl Requester {
    pub fn start_at(&mut self, sequence: Sequence) {
        (self.acked, self.next, self.sent) = (sequence, sequence, sequence);
    }

    pub fn set_route(&mut self, route: Route, has_local_peer: bool) {
        (self.route, self.shortcut.has_local_peer) = (route, has_local_peer);
    }

    pub fn has_work(&self, queue: &SendQueue) -> bool {
        queue.get(self.cursor).is_some() || self.owes_probe()
    }

    pub fn owes_probe(&self) -> bool {
        self.repeats != 0 || self.shortcut.is_due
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
        self.shortcut.is_due = false;
        let mut backlog = Backlog::Ready;
        let mut turn = 0;
        while turn < TURN_PACKETS {
            turn += 1;
            if self.cursor == 0
                && attributes.state == State::ReadyToSend
                && queue.run_local(host)?
            {
                continue;
            }
            if self.shortcut.has_local_peer {
                match self.try_shortcut(attributes, queue, host)? {
                    Step::Packets => {}
                    Step::Copied(share) => {
                        turn += share;
                        continue;
                    }
                    Step::Wait => {
                        backlog = Backlog::None;
                        break;
                    }
                }
            }
            let Some(wqe) = queue
                .get(self.cursor)
                .filter(|wqe| self.may_send(wqe, attributes))
            else {
                backlog = Backlog::None;
                break;
            };
            let (sequence, mtu, room) = (self.next, attributes.mtu, host.room());
            if room == 0 {
                break;
            }
            let window = host.window(self.route);
            let end = match wqe.action {
                Action::Read { .. } => self.part_end(wqe, window, mtu),
                _ => sequence + 1,
            };
            let cost = wqe.cost(sequence, end, mtu);
            // Packets that have asked for no ACK would keep their share for ever, so one more may go.
            if !window.admits(cost) && self.unasked == 0 {
                backlog = Backlog::Window;
                break;
            }
            let gives_way =
                (turn == TURN_PACKETS || room == 1) && window.in_flight() != self.charged;
            let is_followed = end != wqe.end
                || (queue.get(self.cursor + 1)).is_some_and(|next| {
                    next.action.sends_payload()
                        && !next.flags.contains(SendFlags::FENCE)
                        && !(self.shortcut.has_local_peer && is_long_one_sided(next))
                });
            let ack_request = !is_followed
                || gives_way
                || self.probing
                || wqe.action.fetches()
                || !window.admits(2 * cost)
                || self.unasked + cost >= most_unasked(window);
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
            if end > self.sent && end != wqe.end && wqe.action.fetches() {
                self.parts.push_back(end);
            }
            self.unasked = if ack_request { 0 } else { self.unasked + cost };
            if ack_request && sequence >= self.sent && self.timed.is_none() {
                self.timed = Some((sequence + 1, host.now()));
            }
            (self.next, self.sent) = (end, self.sent.max(end));
            self.cursor += usize::from(end == wqe.end);
            if end + 1 < wqe.end && !wqe.action.fetches() && !self.probing {
                let most = (wqe.end - end - 1).min((TURN_PACKETS - turn).saturating_sub(1) as u64);
                let sent = Middles {
                    wqe,
                    first: end,
                    count: self.unremarkable(most, cost, host),
                }
                .send(spec, attributes, queue, host);
                host.window(self.route).charge(sent * cost);
                self.charged += sent * cost;
                self.unasked += sent * cost;
                self.next += sent;
                self.sent = self.sent.max(self.next);
                turn += sent as usize;
            }
        }
        if backlog == Backlog::None && std::mem::take(&mut self.unasked) != 0 {
            self.repeats = self.repeats.max(1);
        }
        if self.next != before {
            self.await_rest(attributes, host);
        }
        if self.repeats != 0 && !self.repeat(spec, attributes, queue, host) {
            backlog = Backlog::Ready;
        }
        match self.failure {
            Some(status) if self.cursor == 0 => Err(status),
            _ => Ok(backlog),
        }
    }

    pub(super) fn await_answer(&mut self, attributes: &Attributes, host: &mut impl Host) {
        let now = host.now();
        self.retry
            .await_answer(attributes, host.window(self.route), now);
    }

    /// How many packets of this cost can go before one needs to ask for an ACK or to wait.
    fn unremarkable(&self, most: u64, cost: u64, host: &mut impl Host) -> u64 {
        let window = host.window(self.route);
        let free = window.size().saturating_sub(window.in_flight());
        (free.min(most_unasked(window).saturating_sub(self.unasked)) / cost)
            .saturating_sub(1)
            .min(most)
    }

    fn part_end(&self, wqe: &Wqe, window: &Window, mtu: Mtu) -> Sequence {
        let end = match self.next < self.sent {
            true => self.parts.iter().copied().find(|&end| end > self.next),
            false => {
                let packets = window.size() / PARTS_PER_WINDOW / flow::cost(1, mtu.bytes() as u64);
                Some(self.next + packets.max(1))
            }
        };
        end.map_or(wqe.end, |end| end.min(wqe.end))
    }

    /// Sends the last packet again, which draws an ACK, or a NAK that shows where the loss began.
    /// Returns false if there was no room.
    fn repeat(
        &mut self,
        spec: &QpSpec,
        attributes: &Attributes,
        queue: &SendQueue,
        host: &mut impl Host,
    ) -> bool {
        if host.room() < self.repeats.into() {
            return false;
        }
        let (first, last) = (self.acked, self.next.saturating_sub(1));
        let also_first = std::mem::take(&mut self.repeats) > 1 && first < last;
        for sequence in also_first.then_some(first).into_iter().chain([last]) {
            let holder = [0, self.cursor.saturating_sub(1), self.cursor]
                .into_iter()
                .filter_map(|index| queue.get(index))
                .find(|wqe| {
                    (wqe.first.max(first)..wqe.end).contains(&sequence) && !wqe.action.fetches()
                });
            if let Some(wqe) = holder {
                let packet = Outbound {
                    wqe,
                    sequence,
                    end: sequence + 1,
                    ack_request: true,
                };
                // A buffer that has gone fails the request when the timeout sends it again.
                let _ = packet.send(spec, attributes, queue, host);
            }
        }
        true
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
        queue: &mut SendQueue,
        host: &mut impl Host,
    ) -> Result<(), Status> {
        let now = host.now();
        if self.shortcut.has_local_peer
            && self.deadline().is_some_and(|at| at <= now)
            && !self.retry.waits_for_receiver()
        {
            let shortcut = &mut self.shortcut;
            (shortcut.is_overdue, shortcut.is_due, shortcut.declined) = (true, true, None);
            self.read_progress(attributes, queue, host);
        }
        let unread = || host.unread(&attributes.path, attributes.dest_qp);
        match self.retry.expire(attributes, now, unread)? {
            Some(Expiry::TimedOut) => {
                self.recover(Congestion::Timeout, host);
                self.probing = true;
            }
            Some(Expiry::Probe(count)) => {
                host.count(Counter::TailProbe);
                self.timed = None;
                if self.fetches.is_empty() {
                    // Some responders send one NAK for a gap, and then wait for its first packet.
                    self.repeats = count.min(2);
                    self.await_answer(attributes, host);
                } else {
                    self.rewind(host);
                    self.probing = true;
                }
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
    pub(super) fn recover(&mut self, cause: Congestion, host: &mut impl Host) {
        host.count(Counter::Retransmit);
        self.slow_down(cause, host);
        self.rewind(host);
    }

    pub fn slow_down(&self, cause: Congestion, host: &mut impl Host) {
        let now = host.now();
        host.window(self.route).shrink(cause, now);
    }

    pub(super) fn rewind(&mut self, host: &mut impl Host) {
        self.release_window(host);
        (self.next, self.cursor, self.failure) = (self.acked, 0, None);
        (self.unasked, self.timed, self.repeats) = (0, None, 0);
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
