//! What the requester does about a gap, or an answer that is late.

use rxe_rs_packet::hint;

use super::Requester;
use super::kept::MOST_GAPS;
use super::retry::Expiry;
use crate::flow::Congestion;
use crate::outbound::Outbound;
use crate::send_queue::{SendQueue, Sequence};
use crate::{Attributes, Counter, Host, QpSpec, Status, next_look};

impl Requester {
    /// Takes a NAK for a gap of `len` packets, beyond which the responder has kept what came. One
    /// that keeps nothing gives no length.
    pub(super) fn fill_first_gap(&mut self, len: u8, host: &mut impl Host) {
        if !self.fill_gap(self.acked, len, host) {
            self.recover(Congestion::Loss, host);
        }
    }

    /// Returns whether the gap can be filled alone.
    pub(super) fn fill_gap(&mut self, start: Sequence, len: u8, host: &mut impl Host) -> bool {
        let gap = start..start + u64::from(len);
        // Requests that have answers of their own are not kept.
        if gap.is_empty() || gap.end > self.next || !self.fetches.is_empty() {
            return false;
        }
        host.count(Counter::Retransmit);
        self.slow_down(
            if len == 1 {
                Congestion::LoneLoss
            } else {
                Congestion::Loss
            },
            host,
        );
        if self.missing.len() < MOST_GAPS && !self.missing.contains(&gap) {
            self.missing.push_back(gap);
        }
        self.timed = None;
        true
    }

    /// Returns false if there was no room for all.
    #[cold]
    pub(super) fn send_missing(
        &mut self,
        spec: &QpSpec,
        attributes: &Attributes,
        queue: &SendQueue,
        host: &mut impl Host,
    ) -> bool {
        while host.room() != 0
            && let Some(gap) = self.missing.front_mut()
        {
            let (sequence, ack_request) = (gap.start, gap.start + 1 == gap.end);
            gap.start += 1;
            self.missing.pop_front_if(|gap| gap.is_empty());
            let holder = queue.unfinished().position(|wqe| sequence < wqe.end);
            self.resend(
                holder,
                (sequence, ack_request, hint::FILLS_GAPS),
                spec,
                attributes,
                queue,
                host,
            );
        }
        self.missing.is_empty()
    }

    /// Sends the last packet again, which draws an ACK, or a NAK that shows where the loss began.
    /// Returns false if there was no room.
    pub(super) fn repeat(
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
            let holders = [0, self.cursor.saturating_sub(1), self.cursor];
            self.resend(holders, (sequence, true, 0), spec, attributes, queue, host);
        }
        true
    }

    /// Sends one unanswered packet again, if it is of a SEND or WRITE at one of these places.
    fn resend(
        &self,
        places: impl IntoIterator<Item = usize>,
        (sequence, ack_request, hint): (Sequence, bool, u8),
        spec: &QpSpec,
        attributes: &Attributes,
        queue: &SendQueue,
        host: &mut impl Host,
    ) {
        let holder = (places.into_iter().filter_map(|index| queue.get(index))).find(|wqe| {
            (wqe.first.max(self.acked)..wqe.end).contains(&sequence) && !wqe.action.fetches()
        });
        if let Some(wqe) = holder.filter(|_| self.room_at_peer(attributes, host) != 0) {
            let packet = Outbound {
                wqe,
                sequence,
                end: sequence + 1,
                ack_request,
                hint,
            };
            // A buffer that has gone fails the request when the timeout sends it again.
            let _ = packet.send(spec, attributes, queue, host);
        }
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
        self.full_peer
            .take_if(|(_, look)| *look <= now && host.room_at(attributes.dest_qp) != 0);
        if let Some((since, look)) = self.full_peer.as_mut().filter(|(_, look)| *look <= now) {
            *look = next_look(*since, now);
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
        self.missing.clear();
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
