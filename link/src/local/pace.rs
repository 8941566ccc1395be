//! How often a poller looks at its rings during a stream.
//!
//! A reader that keeps up takes the cache lines that the writer is filling, and so slows it. After
//! each find it therefore stays away for a moment, and then takes several records at once.

use std::time::{Duration, Instant};

/// Between cores that share no cache it gains a sixth. Twice this gains little more.
const LONGEST_REST: Duration = Duration::from_micros(4);
/// A stream has lasted this many times as long as a rest, which bounds the delay of a burst's end.
const STREAM_PER_REST: u32 = 4;
/// A longer silence ends a stream.
const LONGEST_GAP: Duration = Duration::from_micros(6);

#[derive(Debug, Default)]
pub struct Pace {
    /// The first and the latest find of the stream.
    stream: Option<(Instant, Instant)>,
}

impl Pace {
    #[inline]
    pub fn rests(&self, now: Instant) -> bool {
        self.stream.is_some_and(|(first, latest)| {
            now - latest < LONGEST_REST.min((latest - first) / STREAM_PER_REST)
        })
    }

    #[inline]
    pub fn note_look(&mut self, has_found: bool, now: Instant) {
        if has_found {
            self.stream.get_or_insert((now, now)).1 = now;
        } else {
            (self.stream).take_if(|(_, latest)| now - *latest > LONGEST_GAP);
        }
    }

    /// We have written to a ring. Its reader may answer at once, and that must not wait.
    #[inline]
    pub fn note_write(&mut self) {
        self.stream = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICRO: Duration = Duration::from_micros(1);

    /// One find in each microsecond. Gives the time of the last.
    fn stream(pace: &mut Pace, start: Instant, micros: u32) -> Instant {
        (0..=micros).for_each(|at| pace.note_look(true, start + at * MICRO));
        start + micros * MICRO
    }

    fn rest(pace: &Pace, start: Instant) -> usize {
        (0..)
            .take_while(|&at| pace.rests(start + at * MICRO))
            .count()
    }

    #[test]
    fn rest_grows_with_the_stream_up_to_a_limit() {
        for (micros, expected) in [(0, 0), (4, 1), (12, 3), (1000, 4)] {
            let mut pace = Pace::default();
            let end = stream(&mut pace, Instant::now(), micros);
            assert_eq!(rest(&pace, end), expected);
        }
    }

    #[test]
    fn silence_ends_a_stream_and_a_short_gap_does_not() {
        for (gap, expected) in [(5, 4), (7, 0)] {
            let mut pace = Pace::default();
            let later = stream(&mut pace, Instant::now(), 100) + gap * MICRO;
            pace.note_look(false, later);
            pace.note_look(true, later);
            assert_eq!(rest(&pace, later), expected);
        }
    }

    #[test]
    fn answer_to_our_own_write_is_looked_for_at_once() {
        let mut pace = Pace::default();
        let end = stream(&mut pace, Instant::now(), 100);
        pace.note_write();
        assert_eq!(rest(&pace, end), 0);
    }
}
