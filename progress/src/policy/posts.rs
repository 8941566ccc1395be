//! Which posts wait for later ones, so that they share a system call.

use std::time::{Duration, Instant};

/// This many posts in a row show a program that is after rate, not latency.
pub const BURST: u32 = 8;
/// A post that comes later than this after the last is not in a row with it.
const LONGEST_GAP: Duration = Duration::from_micros(50);
/// A polling program may fill a queue of this depth before it polls again, however long that takes.
const LONGEST_ROW: u32 = 256;
/// This many posts wait for a poll, or a few more until the next clock read.
pub const BATCHED_POSTS: u32 = 96;
/// A clock read costs as much as the rest of a small post, so within a batch only one post in this many has one.
const POSTS_PER_CLOCK_READ: u32 = 16;
/// Slower posts fill no batch: they leave when its first has waited this long.
const LONGEST_BATCH: Duration = Duration::from_micros(500);
/// An event loop's answers leave in batches of at least this many, but early enough to keep its peers busy.
pub const BATCHED_ANSWERS: u64 = 4;

/// What a thread that posts must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Post {
    Send,
    /// The request leaves with a later call, or when the lease ends.
    Defer,
    /// As `Defer`, but first drive the lane, as many requests wait.
    DriveFirst,
}

#[derive(Debug, Default)]
pub struct Posts {
    last: Option<Instant>,
    /// The posts since `last` whose time is unknown.
    untimed: u32,
    /// Since the last poll or pause.
    pub in_a_row: u32,
    /// How many of those came before the open batch.
    before_batch: u32,
    come_in_bursts: bool,
    /// Since the last poll, a post has come late or a batch has left. Either may be our own slowness.
    has_paused: bool,
    batch_start: Option<Instant>,
    /// The messages that an event loop has been given and has not answered.
    pub unanswered: u64,
    deferred: u64,
    /// An event loop's posts since its last wait, and those of the last round that had any.
    in_this_round: u64,
    in_last_round: u64,
}

impl Posts {
    #[inline]
    pub fn note_poll(&mut self) {
        match std::mem::take(&mut self.in_a_row) {
            0 => {}
            posts => self.come_in_bursts = posts >= BURST,
        }
        (self.deferred, self.before_batch) = (0, 0);
        (self.batch_start, self.has_paused) = (None, false);
    }

    pub fn begin_round(&mut self) {
        if self.in_this_round != 0 {
            self.in_last_round = std::mem::take(&mut self.in_this_round);
        }
        self.unanswered = 0;
        self.note_poll();
    }

    /// Returns whether the post has joined an open batch with no need to know the time.
    #[inline]
    pub fn join_batch(&mut self) -> bool {
        let joins = self.batch_start.is_some()
            && (BURST..u32::MAX).contains(&self.in_a_row)
            && !self.in_a_row.is_multiple_of(POSTS_PER_CLOCK_READ);
        if joins {
            (self.in_a_row, self.untimed) = (self.in_a_row + 1, self.untimed + 1);
        }
        joins
    }

    /// Returns whether the post goes on with a row that may yet end in a poll.
    #[inline]
    pub fn note_post(&mut self, now: Instant) -> bool {
        let longest = LONGEST_GAP * (1 + std::mem::take(&mut self.untimed));
        let is_late = (self.last.replace(now)).is_some_and(|last| now > last + longest);
        if is_late && self.in_a_row < BURST && self.in_a_row != 0 {
            (self.in_a_row, self.come_in_bursts, self.has_paused) = (0, false, true);
        }
        self.in_a_row = self.in_a_row.saturating_add(1);
        !is_late && self.in_a_row <= LONGEST_ROW
    }

    /// The time that sending took is no pause of the program's. Quick posts are spared the clock.
    #[inline]
    pub fn note_sent(&mut self, clock: impl FnOnce() -> Instant) {
        if self.has_paused {
            self.last = Some(clock());
        }
    }

    #[inline]
    pub fn plan_for_poller(&mut self, now: Instant) -> Post {
        if self.in_a_row < BURST && !self.come_in_bursts {
            return Post::Send;
        }
        let is_full = self.in_a_row.saturating_sub(self.before_batch) > BATCHED_POSTS;
        if is_full || now > *self.batch_start.get_or_insert(now) + LONGEST_BATCH {
            self.end_batch();
            // This post opens the next.
            self.before_batch -= 1;
            return Post::DriveFirst;
        }
        Post::Defer
    }

    /// Returns whether there was one.
    #[inline]
    pub fn end_batch(&mut self) -> bool {
        let was_open = self.batch_start.take().is_some();
        self.has_paused |= was_open;
        self.before_batch = self.in_a_row;
        was_open
    }

    #[inline]
    pub fn plan_for_loop(&mut self) -> Post {
        self.unanswered = self.unanswered.saturating_sub(1);
        self.deferred += 1;
        self.in_this_round += 1;
        // Many loops answer only in their next round, or once they have read everything.
        let to_come = match self.in_last_round {
            BATCHED_ANSWERS.. => self.in_last_round.saturating_sub(self.in_this_round),
            _ => 0,
        };
        let to_come = to_come.max(self.unanswered);
        let most = (to_come / 2).clamp(BATCHED_ANSWERS, 4 * BATCHED_ANSWERS);
        if to_come != 0 && self.deferred < most {
            return Post::Defer;
        }
        self.deferred = 0;
        Post::Send
    }
}
