//! Shares the receiving buffer among the UC and UD senders that ask for credit.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use rxe_rs_link::Slot;
use rxe_rs_packet::Gid;

/// A sender that has not asked for one or two of these has no share.
const PERIOD: Duration = Duration::from_millis(50);
const MOST_SHARES: usize = 256;
const LEAST_GRANT: usize = 8 << 10;

#[derive(Default)]
pub struct Grants {
    askers: FxHashSet<(Gid, Slot)>,
    earlier_askers: usize,
    period_end: Option<Instant>,
}

impl Grants {
    /// As for RC's window, half of the buffer is left for the kernel's overhead.
    pub fn grant(&mut self, asker: (Gid, Slot), buffer: usize, now: Instant) -> u32 {
        if self.period_end.is_none_or(|end| now >= end) {
            (self.earlier_askers, self.period_end) = (self.askers.len(), Some(now + PERIOD));
            self.askers.clear();
        }
        if self.askers.len() < MOST_SHARES {
            self.askers.insert(asker);
        }
        (buffer / 2 / self.askers.len().max(self.earlier_askers)).max(LEAST_GRANT) as u32
    }
}
