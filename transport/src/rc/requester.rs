//! Sends requests within the window.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use rxe_rs_packet::{Mtu, hint};

use super::one_sided::{Shortcut, Step, is_long_one_sided};
use super::retry::Retry;
use crate::backlog::TURN_PACKETS;
use crate::flow;
use crate::outbound::{Middles, Outbound};
use crate::send_queue::{SendQueue, Sequence, Wqe};
use crate::{
    Action, Answers, Attributes, Backlog, Host, QpSpec, Route, SendFlags, State, Status, Wait,
    Window, next_look,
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

/// What decides whether an ACK may come late.
#[derive(Debug, Default)]
pub(super) struct Conversation {
    /// What had been sent when the peer's last request came.
    pub answered: Sequence,
    pub spoke_at: Option<Instant>,
    /// The end of the last packet with the hint.
    pub hinted: Sequence,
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
    pub(super) unasked: u64,
    /// The end of a packet whose round trip is being measured.
    pub(super) timed: Option<(Sequence, Instant)>,
    /// How many of the last and the first unanswered packets to send again.
    pub(super) repeats: u8,
    /// The gaps that the responder has reported, as far as they have not been sent again.
    pub(super) missing: VecDeque<Range<Sequence>>,
    /// Since when a local peer has had no room, and when to look again.
    pub(super) full_peer: Option<(Instant, Instant)>,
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
    pub(super) conversation: Conversation,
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
        self.repeats != 0 || !self.missing.is_empty() || self.shortcut.is_due
    }

    /// Whether a request has begun and not completed.
    pub fn is_busy(&self, queue: &SendQueue) -> bool {
        queue.get(0).is_some_and(|wqe| wqe.first < self.sent)
    }

    /// `None` if it waits for nothing of the peer's.
    pub fn waits_for(&self) -> Option<Wait> {
        match (self.retry.not_ready_since, self.full_peer) {
            (Some(since), _) => Some(Wait::Receive(since)),
            (_, Some(_)) => Some(Wait::Room),
            _ => (self.sent != self.acked).then_some(Wait::Answer),
        }
    }

    pub fn has_just_stalled(&mut self, attributes: &Attributes, now: Instant) -> bool {
        self.retry.has_just_stalled(attributes, now)
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.full_peer {
            None => self.retry.deadline(),
            Some((_, look)) => Some(self.retry.deadline().map_or(look, |at| at.min(look))),
        }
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
        if !self.missing.is_empty() && !self.send_missing(spec, attributes, queue, host) {
            return Ok(Backlog::Ready);
        }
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
            let room_at_peer = self.room_at_peer(attributes, host);
            if room_at_peer == 0 {
                let now = host.now();
                self.full_peer.get_or_insert((now, next_look(now, now)));
                backlog = Backlog::None;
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
            let needs_ack = gives_way
                || room_at_peer == 1
                || self.probing
                || wqe.is_awaited && end == wqe.end
                || wqe.action.fetches()
                || !window.admits(2 * cost)
                || self.unasked + cost >= most_unasked(window);
            let ack_request = needs_ack || !is_followed;
            let is_hinted = ack_request
                && !needs_ack
                && self.unasked == 0
                && self.lets_ack_wait(wqe, queue, host);
            if let Err(status) = (Outbound {
                wqe,
                sequence,
                end,
                ack_request,
                hint: hint::ACK_MAY_WAIT * u8::from(is_hinted),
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
            if ack_request && !is_hinted && sequence >= self.sent && self.timed.is_none() {
                self.timed = Some((sequence + 1, host.now()));
            }
            (self.next, self.sent) = (end, self.sent.max(end));
            self.cursor += usize::from(end == wqe.end);
            if end + 1 < wqe.end && !wqe.action.fetches() && !self.probing {
                let most = (TURN_PACKETS - turn)
                    .min(room_at_peer - 1)
                    .saturating_sub(1);
                let most = (wqe.end - end - 1).min(most as u64);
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
        let is_held_up =
            || self.awaits_late_ack() && self.repeats == 0 && queue.get(self.cursor).is_some();
        if backlog == Backlog::None && (is_held_up() | (std::mem::take(&mut self.unasked) != 0)) {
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

    #[inline]
    pub(super) fn room_at_peer(&self, attributes: &Attributes, host: &mut impl Host) -> usize {
        match self.shortcut.has_local_peer {
            true => host.room_at(attributes.dest_qp),
            false => usize::MAX,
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
}
