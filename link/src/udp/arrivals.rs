//! Tells request-and-answer traffic from a stream.
//!
//! A batched receive pays for its batching, and for one last attempt that finds nothing. When
//! short datagrams come one at a time, asking for just one is quicker.

use rxe_rs_packet::MAX_PACKET_LEN;

/// A peer that has not answered within this many polls is not in a quick exchange.
const PATIENCE: u32 = 128;

#[derive(Debug, Default)]
pub struct Arrivals {
    polls_left: u32,
    was_idle: bool,
}

impl Arrivals {
    pub fn expects_lone_datagram(&self) -> bool {
        self.polls_left != 0
    }

    /// Takes the result of one receive.
    pub fn note(&mut self, datagrams: usize, bytes: usize) {
        self.polls_left = match datagrams {
            0 => self.polls_left.saturating_sub(1),
            1 if self.was_idle && bytes <= MAX_PACKET_LEN => PATIENCE,
            _ => 0,
        };
        self.was_idle = datagrams == 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expects_lone_after(receives: impl IntoIterator<Item = (usize, usize)>) -> bool {
        let mut arrivals = Arrivals::default();
        receives
            .into_iter()
            .for_each(|(datagrams, bytes)| arrivals.note(datagrams, bytes));
        arrivals.expects_lone_datagram()
    }

    #[test]
    fn only_short_datagrams_with_gaps_between_are_lone() {
        let (idle, short) = ((0, 0), (1, 100));
        assert!(expects_lone_after([idle, short, idle]));
        assert!(!expects_lone_after([idle, short, short]));
        assert!(!expects_lone_after([idle, (2, 200)]));
        assert!(!expects_lone_after([idle, (1, 60_000)]));
        assert!(!expects_lone_after(
            [idle, short].into_iter().chain([idle; PATIENCE as usize])
        ));
    }
}
