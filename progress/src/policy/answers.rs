//! Whether the program answers what arrives so surely that the ACK can wait and go with the answer.

use std::time::{Duration, Instant};

const QUICK: Duration = Duration::from_micros(100);
const FIRST_PROOF: u32 = 4;
const LONGEST_PROOF: u32 = 1 << 12;

#[derive(Debug, Default)]
pub struct Answers {
    /// The first arrival since the last post.
    unanswered: Option<Instant>,
    quick_in_a_row: u32,
    /// How often an ACK has waited in vain. Each time doubles the proof that is needed.
    misses: u32,
}

impl Answers {
    #[inline]
    pub fn note_arrival(&mut self, now: Instant) {
        if now > *self.unanswered.get_or_insert(now) + QUICK {
            (self.unanswered, self.quick_in_a_row) = (Some(now), 0);
        }
    }

    #[inline]
    pub fn note_post(&mut self, now: Instant) {
        match self.unanswered.take() {
            Some(at) if now <= at + QUICK => {
                self.quick_in_a_row = self.quick_in_a_row.saturating_add(1)
            }
            Some(_) => self.quick_in_a_row = 0,
            None => {}
        }
    }

    pub fn note_miss(&mut self) {
        self.quick_in_a_row = 0;
        self.misses += u32::from(FIRST_PROOF << self.misses < LONGEST_PROOF);
    }

    #[inline]
    pub fn are_sure(&self) -> bool {
        self.quick_in_a_row >= FIRST_PROOF << self.misses
    }
}
