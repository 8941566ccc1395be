//! Tells request-and-answer traffic from a stream.
//!
//! A batched receive pays for its batching, and for one last attempt that finds nothing. When
//! short datagrams come one at a time, asking for just one is quicker. A ring also pays for being
//! woken, which only long datagrams make up for.

use rxe_rs_packet::MAX_PACKET_LEN;

/// A peer that has not answered within this many polls is not in a quick exchange.
const PATIENCE: u32 = 128;
/// Datagrams of 8 KiB took 5% longer through a ring.
const LONG: usize = 24 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expected {
    /// One packet, after a gap.
    Lone,
    /// Short datagrams, such as the ACKs of our own stream.
    Short,
    /// Long ones, or none for a time.
    #[default]
    Other,
}

#[derive(Debug, Default)]
pub struct Arrivals {
    expected: Expected,
    idle_polls: u32,
}

impl Arrivals {
    pub fn expected(&self) -> Expected {
        match self.idle_polls < PATIENCE {
            true => self.expected,
            false => Expected::Other,
        }
    }

    /// Takes the result of one receive.
    pub fn note(&mut self, datagrams: usize, bytes: usize) {
        if datagrams == 0 {
            self.idle_polls = self.idle_polls.saturating_add(1);
            return;
        }
        let was_idle = std::mem::take(&mut self.idle_polls) != 0;
        self.expected = match datagrams {
            _ if bytes > datagrams * LONG => Expected::Other,
            1 if was_idle && bytes <= MAX_PACKET_LEN => Expected::Lone,
            _ => Expected::Short,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: (usize, usize) = (0, 0);
    const SHORT: (usize, usize) = (1, 100);

    fn expected_after(receives: impl IntoIterator<Item = (usize, usize)>) -> Expected {
        let mut arrivals = Arrivals::default();
        receives
            .into_iter()
            .for_each(|(datagrams, bytes)| arrivals.note(datagrams, bytes));
        arrivals.expected()
    }

    #[test]
    fn only_short_datagrams_with_gaps_between_are_lone() {
        assert_eq!(expected_after([IDLE, SHORT, IDLE]), Expected::Lone);
        assert_eq!(expected_after([IDLE, SHORT, SHORT]), Expected::Short);
        assert_eq!(expected_after([IDLE, (1, 9000)]), Expected::Short);
        assert_eq!(expected_after([IDLE, (2, 200)]), Expected::Short);
    }

    #[test]
    fn long_datagram_or_silence_ends_an_exchange() {
        assert_eq!(expected_after([SHORT, (1, 60_000)]), Expected::Other);
        let silence = [IDLE; PATIENCE as usize];
        assert_eq!(
            expected_after([SHORT].into_iter().chain(silence)),
            Expected::Other
        );
    }
}
