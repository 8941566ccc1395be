//! The requester's timers and retry counts.

use std::ops::Range;
use std::time::{Duration, Instant};

use rxe_rs_packet::RnrTimer;

use crate::{Attributes, Status, Window};

/// A peer is a process that may have to wait for a core, so shorter timeouts are raised to 17 ms.
const LEAST_TIMEOUT_EXPONENT: u8 = 12;
/// Timeout 0 trusts a lossless fabric, which sockets are not. So it resends after 268 ms all the
/// same, but never gives up.
const ENDLESS_TIMEOUT_EXPONENT: u8 = 16;
/// Each waits twice as long as the last.
const MOST_PROBES: u8 = 6;
const RNR_FOR_EVER: u8 = 7;
/// A request that may be retried for ever is explained after this long, or after so many timeouts.
const LONG_STALL: (Duration, u8) = (Duration::from_secs(3), 4);
/// After this long with no answer, a QP gives its share of the window to others.
const STALL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Expiry {
    /// With the number of probes so far.
    Probe(u8),
    Stalled,
    TimedOut,
    RnrOver,
}

#[derive(Debug, Default)]
pub(super) struct Retry {
    timeouts: u8,
    rnr_naks: u8,
    /// When the first of those came.
    pub not_ready_since: Option<Instant>,
    has_stalled: bool,
    /// The timeout does not count until the peer has read its link this far.
    unread_end: Option<u64>,
    /// When the timers were started, if none has expired since.
    started: Option<Instant>,
    probes: u8,
    probe_at: Option<Instant>,
    stall_at: Option<Instant>,
    timeout_at: Option<Instant>,
    rnr_until: Option<Instant>,
    /// The earliest of those four, which the host asks for after every input.
    deadline: Option<Instant>,
}

impl Retry {
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    fn update_deadline(&mut self) {
        self.deadline = [
            self.probe_at,
            self.stall_at,
            self.timeout_at,
            self.rnr_until,
        ]
        .into_iter()
        .flatten()
        .min();
    }

    /// True once, when a stall that may never end has gone on for long.
    pub fn has_just_stalled(&mut self, attributes: &Attributes, now: Instant) -> bool {
        let lacks_receive = attributes.rnr_retries == RNR_FOR_EVER
            && (self.not_ready_since).is_some_and(|since| now >= since + LONG_STALL.0);
        let is_unanswered = attributes.timeout == 0 && self.timeouts >= LONG_STALL.1;
        (lacks_receive || is_unanswered) && !std::mem::replace(&mut self.has_stalled, true)
    }

    pub fn waits_for_receiver(&self) -> bool {
        self.rnr_until.is_some()
    }

    /// The peer has answered. Within one turn the timers would start from the same time again.
    #[inline]
    pub fn note_progress(&mut self, is_all_answered: bool, now: Instant) {
        if is_all_answered || self.started != Some(now) {
            *self = Self::default();
        }
    }

    /// Starts the timers that are not running.
    #[inline]
    pub fn await_answer(&mut self, attributes: &Attributes, window: &Window, now: Instant) {
        if self.started.is_none() {
            self.start(attributes, window, now);
        }
    }

    fn start(&mut self, attributes: &Attributes, window: &Window, now: Instant) {
        self.started =
            (self.timeouts == 0 && self.probes == 0 && self.rnr_naks == 0).then_some(now);
        if self.probe_at.is_none() && self.probes < MOST_PROBES && self.timeouts == 0 {
            self.probe_at = window
                .probe_delay(now)
                .map(|delay| now + delay * (1 << self.probes));
        }
        self.stall_at.get_or_insert_with(|| now + STALL);
        if self.timeout_at.is_none() {
            self.start_timeout(attributes, now);
        }
        self.update_deadline();
    }

    fn start_timeout(&mut self, attributes: &Attributes, now: Instant) {
        let first = match attributes.timeout {
            0 => ENDLESS_TIMEOUT_EXPONENT,
            given => given.max(LEAST_TIMEOUT_EXPONENT),
        };
        // A NIC may take up to four times the timeout, and retries use that room.
        let exponent = first + self.timeouts.min(2);
        self.timeout_at = Some(now + Duration::from_nanos(4096 << exponent));
    }

    pub fn receiver_not_ready(
        &mut self,
        timer: RnrTimer,
        attributes: &Attributes,
        now: Instant,
    ) -> Result<(), Status> {
        if attributes.rnr_retries != RNR_FOR_EVER && self.rnr_naks == attributes.rnr_retries {
            return Err(Status::RnrRetryExceeded);
        }
        *self = Self {
            rnr_naks: self.rnr_naks.saturating_add(1),
            not_ready_since: self.not_ready_since.or(Some(now)),
            has_stalled: self.has_stalled,
            rnr_until: Some(now + timer.delay()),
            ..Self::default()
        };
        self.update_deadline();
        Ok(())
    }

    pub fn expire(
        &mut self,
        attributes: &Attributes,
        now: Instant,
        unread: impl FnOnce() -> Option<Range<u64>>,
    ) -> Result<Option<Expiry>, Status> {
        if self.deadline.is_none_or(|at| at > now) {
            return Ok(None);
        }
        self.started = None;
        let expiry = self.take_due_timer(attributes, now, unread);
        self.update_deadline();
        expiry
    }

    fn take_due_timer(
        &mut self,
        attributes: &Attributes,
        now: Instant,
        unread: impl FnOnce() -> Option<Range<u64>>,
    ) -> Result<Option<Expiry>, Status> {
        let due = |timer: &mut Option<Instant>| timer.take_if(|at| *at <= now).is_some();
        if due(&mut self.timeout_at) {
            // A stopped peer's NIC would answer. What other QPs write later is no excuse.
            if unread()
                .is_some_and(|unread| unread.start < *self.unread_end.get_or_insert(unread.end))
            {
                self.start_timeout(attributes, now);
                return Ok(None);
            }
            self.unread_end = None;
            if attributes.timeout != 0 && self.timeouts >= attributes.retries {
                return Err(Status::RetryExceeded);
            }
            self.timeouts = self.timeouts.saturating_add(1);
            (self.probe_at, self.stall_at) = (None, None);
            return Ok(Some(Expiry::TimedOut));
        }
        if due(&mut self.rnr_until) {
            return Ok(Some(Expiry::RnrOver));
        }
        if due(&mut self.stall_at) {
            self.probes = MOST_PROBES;
            return Ok(Some(Expiry::Stalled));
        }
        Ok(due(&mut self.probe_at).then(|| {
            self.probes += 1;
            Expiry::Probe(self.probes)
        }))
    }
}
