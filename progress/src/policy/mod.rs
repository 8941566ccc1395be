//! Decides who drives a lane, and how long the progress thread sleeps. It does no I/O, and is told
//! the time.
//!
//! The progress thread drives by default, and sleeps on the link. A program that busy-polls a CQ
//! takes over, so that it needs no second core. The thread then stands by: it leaves the link
//! alone, and only checks at each tick that the polling goes on. That tick bounds every delay, so
//! ACKs and posts may wait to be batched.

use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(1);
/// A program that waits for events polls a few times after each, and that is not busy polling.
const POLLS_TO_TAKE_OVER: u32 = 32;
/// Fewer polls in a tick mean that the program has turned to something else.
const POLLS_PER_TICK: u32 = 2;
/// A program that stops polling to spin on memory may not take over again for a time, which doubles.
const LONGEST_BACKOFF: Duration = Duration::from_millis(512);
/// Ticks of steady polling that bring that time back to one tick.
const STEADY_TICKS: u32 = 8;
/// The most posts that wait for the next poll.
const BATCHED_POSTS: u32 = 64;
/// This many posts between two polls show a program that is after rate, not latency.
const BURST: u32 = 8;
/// In a stream the next packets are waited for awake, since waking us would slow their sender.
const SPIN: Duration = Duration::from_micros(100);

/// What one look at the link has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    None,
    Some,
    /// So much that more is surely on its way.
    Stream,
}

/// What a thread that posts must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Post {
    Send,
    /// The request leaves with the next poll, or at the next tick.
    Defer,
    /// As `Defer`, but first drive the lane, as many requests wait.
    DriveFirst,
}

/// How the progress thread waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// For one tick, or for its doorbell.
    StandBy,
    /// For the link or its doorbell, and at most until the deadline.
    Watch(Option<Instant>),
    /// It does not wait.
    Spin,
}

impl Sleep {
    pub fn timeout(self, now: Instant) -> Option<Duration> {
        match self {
            Self::StandBy => Some(TICK),
            Self::Watch(deadline) => deadline.map(|at| at.saturating_duration_since(now)),
            Self::Spin => Some(Duration::ZERO),
        }
    }
}

/// The progress thread's count of polls while it stands by, which needs no lock.
#[derive(Debug, Default)]
pub struct Ticks {
    pub polls: u32,
    steady: u32,
}

/// The program has stopped polling, after this many ticks.
#[derive(Clone, Copy, Debug)]
pub struct PollerGone(u32);

impl Ticks {
    /// `polls` is [`Policy::polls`] as it is now.
    pub fn tick(&mut self, polls: u32) -> Option<PollerGone> {
        if polls.wrapping_sub(std::mem::replace(&mut self.polls, polls)) < POLLS_PER_TICK {
            return Some(PollerGone(std::mem::take(&mut self.steady)));
        }
        self.steady = self.steady.saturating_add(1);
        None
    }
}

#[derive(Debug)]
pub struct Policy {
    is_standing_by: bool,
    polls: u32,
    /// Since the program last armed a CQ, or stopped.
    polls_in_a_row: u32,
    posts_since_poll: u32,
    posts_in_bursts: bool,
    backoff: Duration,
    no_takeover_before: Instant,
    spin_until: Instant,
    /// When the thread next wakes by itself, unless it stands by.
    wake_at: Option<Instant>,
    must_wake: bool,
}

impl Policy {
    pub fn new(now: Instant) -> Self {
        Self {
            is_standing_by: false,
            polls: 0,
            polls_in_a_row: 0,
            posts_since_poll: 0,
            posts_in_bursts: false,
            backoff: TICK,
            no_takeover_before: now,
            spin_until: now,
            wake_at: None,
            must_wake: false,
        }
    }

    #[inline]
    pub fn is_standing_by(&self) -> bool {
        self.is_standing_by
    }

    /// All so far. It wraps.
    #[inline]
    pub fn polls(&self) -> u32 {
        self.polls
    }

    /// Whether the thread's doorbell must ring, for what has happened since the last call.
    #[inline]
    pub fn take_wake(&mut self) -> bool {
        std::mem::take(&mut self.must_wake)
    }

    /// A thread of the program has found a CQ empty, and drives the lane.
    #[inline]
    pub fn handle_poll(&mut self, now: Instant) {
        match std::mem::take(&mut self.posts_since_poll) {
            0 => {}
            posts => self.posts_in_bursts = posts >= BURST,
        }
        self.count_poll(now);
    }

    #[inline]
    fn count_poll(&mut self, now: Instant) {
        self.polls = self.polls.wrapping_add(1);
        self.polls_in_a_row = self.polls_in_a_row.saturating_add(1);
        if !self.is_standing_by
            && self.polls_in_a_row >= POLLS_TO_TAKE_OVER
            && now >= self.no_takeover_before
        {
            (self.is_standing_by, self.must_wake) = (true, true);
        }
    }

    /// The first post after a poll leaves at once, for latency, unless the last ones were a burst.
    /// Later ones go together.
    #[inline]
    pub fn handle_post(&mut self, now: Instant) -> Post {
        let earlier = self.posts_since_poll;
        self.posts_since_poll = earlier.wrapping_add(1);
        // A burst of posts shows a thread that is at work on the device, as polling does.
        if earlier != 0 {
            self.count_poll(now);
        }
        if !self.is_standing_by || earlier == 0 && !self.posts_in_bursts {
            Post::Send
        } else if earlier != 0 && earlier.is_multiple_of(BATCHED_POSTS) {
            Post::DriveFirst
        } else {
            Post::Defer
        }
    }

    /// The program has armed a CQ, so its polls so far were no busy polling.
    #[inline]
    pub fn restart_count(&mut self) {
        self.polls_in_a_row = 0;
    }

    /// The program is about to wait for an event, so the thread must watch the link.
    pub fn hand_back(&mut self) {
        self.restart_count();
        self.must_wake |= std::mem::take(&mut self.is_standing_by);
    }

    /// Another thread leaves the lane, which next has work at `deadline`.
    #[inline]
    pub fn handle_deadline(&mut self, deadline: impl FnOnce() -> Option<Instant>) {
        if !self.is_standing_by
            && let Some(at) = deadline().filter(|&at| self.wake_at.is_none_or(|wake| at < wake))
        {
            (self.wake_at, self.must_wake) = (Some(at), true);
        }
    }

    /// The progress thread has found packets that come, or leave, back to back.
    pub fn handle_stream(&mut self, now: Instant) {
        self.spin_until = now + SPIN;
    }

    /// `left_work` says whether the progress thread has found any waiting.
    pub fn handle_poller_gone(
        &mut self,
        PollerGone(ticks): PollerGone,
        left_work: bool,
        now: Instant,
    ) {
        (self.is_standing_by, self.polls_in_a_row) = (false, 0);
        if ticks >= STEADY_TICKS {
            self.backoff = TICK;
        } else if left_work {
            self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
            self.no_takeover_before = now + self.backoff;
        }
    }

    /// The progress thread leaves the lane. `deadline` is asked for only if it is to watch the link.
    pub fn choose_sleep(
        &mut self,
        now: Instant,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> Sleep {
        if self.is_standing_by {
            Sleep::StandBy
        } else if now < self.spin_until {
            self.wake_at = Some(now);
            Sleep::Spin
        } else {
            self.wake_at = deadline();
            Sleep::Watch(self.wake_at)
        }
    }
}

#[cfg(test)]
mod tests;
