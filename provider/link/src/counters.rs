//! One lane's counters, to which the lane and its link both add.

use rxe_rs_os::Milestone;
use rxe_rs_transport::{Counter, Instant};

use crate::counter_file::{Counts, OwnRow};

/// These rise when a packet has been lost on its way, although none is dropped here.
const SIGNS_OF_LOSS: [Counter; 2] = [Counter::OutOfSequenceRequest, Counter::LocalOverflow];

#[derive(Default)]
pub struct Counters {
    counts: Counts,
    /// The lane's share of the port's totals. It is missing if no directory can be written.
    pub row: Option<OwnRow>,
    last_loss: Option<Instant>,
    /// Why the arriving packet was dropped. It is `Some` only while a capture waits for the reason.
    pub(crate) drop_reason: Option<String>,
}

impl Counters {
    /// Gives a capture the reason why the arriving packet is dropped, if one is running.
    pub fn explain_drop(&mut self, reason: impl FnOnce() -> String) {
        self.drop_reason = self.drop_reason.as_ref().map(|_| reason());
    }

    pub fn last_loss(&self) -> Option<Instant> {
        self.last_loss
    }

    pub fn all(&self) -> Counts {
        self.counts
    }

    #[inline]
    pub fn add(&mut self, counter: Counter, count: u64) {
        self.counts[counter as usize] += count;
        let is_loss = Counter::LOSSES.contains(&counter);
        if is_loss {
            Milestone::LostPacket.reach();
        }
        if is_loss || SIGNS_OF_LOSS.contains(&counter) {
            self.last_loss = Some(crate::now());
        }
        self.add_to_port(counter, count);
    }

    /// Adds to the port's totals alone, as for what a neighbour would have counted if our direct
    /// access had been packets.
    #[inline]
    pub fn add_to_port(&mut self, counter: Counter, count: u64) {
        (self.row.as_ref()).inspect(|row| row.add(counter, count));
    }

    #[inline]
    pub fn get(&self, counter: Counter) -> u64 {
        self.counts[counter as usize]
    }
}
