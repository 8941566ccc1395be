//! Whether a thread waits awake for the next message of a quick exchange.

use std::time::{Duration, Instant};

/// Longer than a peer takes to wake up and answer.
pub const SPIN: Duration = Duration::from_micros(100);
/// A longer spin costs more CPU than sleeping.
const WORTHWHILE: Duration = Duration::from_micros(40);
const MOST_SKIPS: u16 = 127;
/// Longer spins are borne until a peer that skips has surely tried one too. Then come many skips.
const MOST_LONG_SPINS: u16 = MOST_SKIPS + 32;
const REST: u16 = 1024;

/// It spins only while waits are short, and ever more rarely if that does not pay.
#[derive(Debug, Default)]
pub struct Spin {
    /// When the wait began, and whether it spins.
    wait: Option<(Instant, bool)>,
    was_short: bool,
    long_spins: u16,
    penalty: u16,
    skips: u16,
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
        let time = now - start;
        self.was_short = time < 2 * SPIN;
        if !has_spun {
            return;
        }
        if time > SPIN {
            self.skips = self.penalty;
            self.penalty = (2 * self.penalty + 1).min(MOST_SKIPS);
        } else if time <= WORTHWHILE {
            (self.penalty, self.long_spins) = (0, self.long_spins.saturating_sub(1));
        } else if self.long_spins < MOST_LONG_SPINS {
            self.long_spins += 1;
        } else {
            // Rests of uneven length let two peers' attempts meet.
            (self.long_spins, self.skips) = (0, REST + time.subsec_nanos() as u16 % REST);
        }
    }

    pub fn is_on(&self, now: Instant) -> bool {
        (self.wait).is_some_and(|(start, spins)| spins && now < start + SPIN)
    }
}
