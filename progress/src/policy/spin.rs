//! Whether a thread waits awake for the next message of a quick exchange.

use std::time::{Duration, Instant};

/// Longer than a peer takes to wake up and answer.
pub const SPIN: Duration = Duration::from_micros(100);

/// It spins only while waits are short, and ever more rarely if spinning finds nothing.
#[derive(Debug, Default)]
pub struct Spin {
    /// When the wait began, and whether it spins.
    wait: Option<(Instant, bool)>,
    was_short: bool,
    penalty: u8,
    skips: u8,
}

impl Spin {
    pub fn begin_wait(&mut self, now: Instant) {
        self.wait = Some((now, self.was_short && self.skips == 0));
        self.skips = self.skips.saturating_sub(1);
    }

    pub fn end_wait(&mut self, now: Instant) {
        let Some((start, has_spun)) = self.wait.take() else {
            return;
        };
        self.was_short = now < start + 2 * SPIN;
        if has_spun {
            let has_missed = now > start + SPIN;
            self.penalty = (self.penalty << 1 | 1) * u8::from(has_missed);
            self.skips = self.penalty >> 1;
        }
    }

    pub fn is_on(&self, now: Instant) -> bool {
        (self.wait).is_some_and(|(start, spins)| spins && now < start + SPIN)
    }
}
