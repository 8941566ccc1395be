//! Decides who drives a lane, and what wakes the progress thread. It does no I/O, and is told the time.
//!
//! The progress thread drives by default, and sleeps on the link. A thread of the program that
//! busy-polls, or that waits for events, takes over on a lease, which each of its calls renews. The
//! progress thread then sleeps on an alarm, which is set for the end of the lease.
//!
//! In a virtual machine, an alarm that is nearer than the kernel's next tick costs as much as a
//! packet. So the lease is long, and where the program may be about to wait for us on its memory,
//! the progress thread watches the link as well.

mod answers;
mod posts;
#[cfg(test)]
mod simulation;
mod spin;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use answers::Answers;
pub use posts::Post;
use posts::Posts;
use spin::{SPIN, Spin};

/// It is renewed when half of it is left.
const LEASE: Duration = Duration::from_millis(2);
/// That of a thread which is asleep on the link. A signal handler may jump out of its wait.
const SLEEPING_LEASE: Duration = Duration::from_millis(100);
/// A program that waits for events polls a few times after each, and that is not busy polling.
const POLLS_TO_TAKE_OVER: u32 = 32;
/// After a completion, this many show that the program has not turned to its memory.
const POLLS_TO_RETURN: u8 = 4;
/// A poller that has found nothing for this long may give up at any time.
const IDLE: Duration = Duration::from_micros(100);
/// A poller that costs this many is trusted to go on polling. Each time that it does not doubles it.
const NEEDLESS_WAKES: u32 = 16;
/// A program that leaves work behind may not take over again for a time, which doubles up to this.
const LONGEST_BACKOFF: Duration = Duration::from_millis(512);
/// This many renewals in a row bring that time back to the least.
const STEADY_RENEWALS: u32 = 8;
/// While several threads wait for a lane's events, none of them takes over.
const SHARED_TIME: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Thread,
    Poller,
    /// A thread that waits for events, and is handling some.
    Loop,
    /// That thread, while it has been asleep on the link since this time.
    Sleeper(Instant),
}

/// What one look at the link has found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Input {
    #[default]
    None,
    Some,
    /// So much that more is surely on its way.
    Stream,
}

/// A lane just after it has received.
#[derive(Clone, Copy, Debug, Default)]
pub struct Found {
    pub input: Input,
    pub has_completed: bool,
    pub has_write: bool,
    /// The receives that have completed, unless answering them one by one is as cheap.
    pub messages: u64,
    pub owes_acks: bool,
    /// It has more to send.
    pub is_busy: bool,
    /// A peer's WRITE could need the link.
    pub expects_writes: bool,
}

/// What must be done to the progress thread, for all that has happened since it was last asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    pub wake: bool,
    pub alarm: Option<Instant>,
}

#[derive(Debug)]
pub struct Policy {
    holder: Holder,
    lease_end: Instant,
    /// While the alarm is set for the end of a lease.
    renew_at: Option<Instant>,
    renewals: u32,
    backoff: Duration,
    no_takeover_before: Instant,
    shared_until: Instant,
    /// Since the program last armed a CQ, or stopped.
    polls_in_a_row: u32,
    polled_at: Option<Instant>,
    active_at: Instant,
    /// The poller may be spinning on memory until it has polled this many times.
    polls_to_return: u8,
    is_poller_idle: bool,
    may_step_away: bool,
    /// How often in a row the progress thread has woken beside the poller for anything but a WRITE.
    needless_wakes: u32,
    /// After this many it stops watching for that poller.
    most_needless_wakes: u32,
    posts: Posts,
    answers: Answers,
    /// When an ACK was left to go with the program's answer.
    ack_left_at: Option<Instant>,
    thread_spin: Spin,
    loop_spin: Spin,
    last_sleep_was_long: bool,
    stream_until: Instant,
    is_thread_asleep: bool,
    alarm: Option<Instant>,
    orders: Orders,
}

impl Policy {
    pub fn new(now: Instant) -> Self {
        Self {
            holder: Holder::Thread,
            lease_end: now,
            renew_at: None,
            renewals: 0,
            backoff: LEASE / 2,
            no_takeover_before: now,
            shared_until: now,
            polls_in_a_row: 0,
            polled_at: None,
            active_at: now,
            polls_to_return: 0,
            is_poller_idle: false,
            may_step_away: false,
            needless_wakes: 0,
            most_needless_wakes: NEEDLESS_WAKES,
            posts: Posts::default(),
            answers: Answers::default(),
            ack_left_at: None,
            thread_spin: Spin::default(),
            loop_spin: Spin::default(),
            last_sleep_was_long: true,
            stream_until: now,
            is_thread_asleep: false,
            alarm: None,
            orders: Orders::default(),
        }
    }

    #[inline]
    pub fn holder(&self) -> Holder {
        self.holder
    }

    /// Whether a packet must wake the progress thread.
    #[inline]
    pub fn thread_watches(&self) -> bool {
        match self.holder {
            Holder::Thread => true,
            Holder::Poller => self.polls_to_return != 0 || self.is_poller_idle,
            Holder::Loop | Holder::Sleeper(_) => false,
        }
    }

    /// Whether [`Self::step_away`] must be called when the program takes a completion.
    #[inline]
    pub fn awaits_step_away(&self) -> bool {
        self.holder == Holder::Poller
            && self.may_step_away
            && self.polls_to_return != POLLS_TO_RETURN
    }

    #[inline]
    pub fn take_orders(&mut self) -> Orders {
        std::mem::take(&mut self.orders)
    }

    fn set_alarm(&mut self, at: Instant) {
        (self.alarm, self.orders.alarm, self.renew_at) = (Some(at), Some(at), None);
    }

    #[inline]
    fn renew(&mut self, now: Instant) {
        if self.renew_at.is_none_or(|at| now > at) {
            self.set_alarm(now + LEASE);
            (self.renew_at, self.renewals) =
                (Some(now + LEASE / 2), self.renewals.saturating_add(1));
        }
        self.lease_end = self.alarm.unwrap_or(now);
    }

    fn take_over(&mut self, holder: Holder) {
        if std::mem::replace(&mut self.holder, holder) == Holder::Thread {
            self.renewals = 0;
        }
        (self.polls_to_return, self.is_poller_idle) = (0, false);
    }

    /// The program is about to wait where we cannot see it.
    pub fn hand_back(&mut self) {
        (self.holder, self.polls_in_a_row) = (Holder::Thread, 0);
    }

    /// The program has armed a CQ, so its polls so far were no busy polling.
    #[inline]
    pub fn restart_count(&mut self) {
        self.polls_in_a_row = 0;
    }

    /// Another thread than the last has armed a CQ.
    pub fn share(&mut self, now: Instant) {
        self.shared_until = now + SHARED_TIME;
        self.hand_back();
    }

    /// A thread of the program has found a CQ empty, and drives the lane.
    #[inline]
    pub fn handle_poll(&mut self, now: Instant) {
        self.posts.note_poll();
        self.note_polling(now);
        self.count_poll(now);
    }

    /// The program polls, whether or not it finds anything.
    #[inline]
    pub fn note_polling(&mut self, now: Instant) {
        self.polled_at = Some(now);
    }

    #[inline]
    fn count_poll(&mut self, now: Instant) {
        self.polls_in_a_row = self.polls_in_a_row.saturating_add(1);
        self.polls_to_return = self.polls_to_return.saturating_sub(1);
        if self.holder != Holder::Poller
            && self.polls_in_a_row >= POLLS_TO_TAKE_OVER
            && now >= self.no_takeover_before
        {
            self.take_over(Holder::Poller);
        }
        if matches!(self.holder, Holder::Poller | Holder::Loop) {
            self.renew(now);
        }
    }

    /// The poller has taken a completion, and may now wait for a WRITE.
    pub fn step_away(&mut self) {
        self.polls_to_return = POLLS_TO_RETURN;
    }

    /// Returns whether a post is deferred with those before it. If not, [`Self::handle_post`] decides.
    #[inline]
    pub fn join_batch(&mut self) -> bool {
        self.holder == Holder::Poller && self.polled_at.is_some() && self.posts.join_batch()
    }

    #[inline]
    pub fn handle_post(&mut self, now: Instant) -> Post {
        let is_in_row = self.posts.note_post(now);
        self.answers.note_post(now);
        (self.active_at, self.ack_left_at) = (now, None);
        // Between polls, a burst of posts shows a thread that is at work on the device.
        self.polled_at
            .take_if(|at| !is_in_row && now >= *at + LEASE);
        let is_polling = self.polled_at.is_some();
        if self.posts.in_a_row >= posts::BURST && is_polling {
            self.count_poll(now);
        }
        match self.holder {
            Holder::Poller if is_polling => self.posts.plan_for_poller(now),
            Holder::Loop => self.posts.plan_for_loop(),
            _ => Post::Send,
        }
    }

    /// The program will wait for what it has just posted. Returns whether that was deferred, and is
    /// now to leave, so that its ACK can come while the program posts more.
    #[inline]
    pub fn end_batch(&mut self) -> bool {
        self.holder == Holder::Poller && self.posts.end_batch()
    }

    /// What was posted has left.
    #[inline]
    pub fn end_post(&mut self, clock: impl FnOnce() -> Instant) {
        self.posts.note_sent(clock);
    }

    /// Returns whether the ACKs should wait for the program's next call.
    #[inline]
    pub fn handle_input(&mut self, found: Found, now: Instant) -> bool {
        if found.input != Input::None || found.is_busy {
            self.active_at = now;
            self.may_step_away =
                self.doubts_poller(found) && !found.is_busy && found.input != Input::Stream;
        }
        self.posts.unanswered += found.messages;
        if !found.owes_acks || found.input == Input::None {
            return false;
        }
        self.answers.note_arrival(now);
        let may_wait = match self.holder {
            Holder::Poller if !self.may_step_away => found.has_completed,
            _ => self.answers.are_sure() && (found.has_completed || found.input == Input::Some),
        };
        self.ack_left_at = may_wait.then(|| self.ack_left_at.unwrap_or(now));
        may_wait
    }

    #[inline]
    fn doubts_poller(&self, found: Found) -> bool {
        found.expects_writes && self.needless_wakes < self.most_needless_wakes
    }

    /// The poller has driven the lane.
    #[inline]
    pub fn end_poll(&mut self, found: Found, now: Instant) {
        self.is_poller_idle = self.doubts_poller(found) && now > self.active_at + IDLE;
    }

    /// A thread of the program leaves the lane, which next has work at `deadline`.
    #[inline]
    pub fn handle_deadline(&mut self, now: Instant, deadline: impl FnOnce() -> Option<Instant>) {
        if matches!(self.holder, Holder::Thread | Holder::Sleeper(_)) && self.is_thread_asleep {
            match deadline() {
                Some(at) if at <= now => (self.orders.wake, self.is_thread_asleep) = (true, false),
                at => self.advance_alarm(at),
            }
        }
    }

    #[inline]
    fn advance_alarm(&mut self, at: Option<Instant>) {
        if let Some(at) = at.filter(|&at| self.alarm.is_none_or(|alarm| at < alarm)) {
            self.set_alarm(at);
        }
    }

    /// The thread that armed a CQ starts to wait. Returns whether it is to drive the lane meanwhile.
    pub fn begin_wait(&mut self, now: Instant) -> bool {
        self.polls_in_a_row = 0;
        self.posts.begin_round();
        if now < self.no_takeover_before.max(self.shared_until) {
            return false;
        }
        self.take_over(Holder::Loop);
        self.loop_spin.end_wait(now);
        self.loop_spin.begin_wait(now);
        self.renew(now);
        true
    }

    /// Whether the waiting thread is to look at the link again, and not to sleep.
    pub fn loop_spins(&self, now: Instant) -> bool {
        self.holder == Holder::Loop && (self.loop_spin.is_on(now) || now < self.stream_until)
    }

    /// The waiting thread has made a completion.
    pub fn end_wait(&mut self, now: Instant) {
        self.loop_spin.end_wait(now);
    }

    /// Returns whether the waiting thread is to sleep on the link.
    pub fn fall_asleep(
        &mut self,
        now: Instant,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> bool {
        if self.holder != Holder::Loop {
            return false;
        }
        (self.holder, self.lease_end) = (Holder::Sleeper(now), now + SLEEPING_LEASE);
        // Between messages that are far apart, the alarm would cost a second wake-up for each.
        if self.last_sleep_was_long {
            self.set_alarm(self.lease_end);
        }
        self.advance_alarm(deadline().filter(|&at| at > now));
        true
    }

    pub fn wake_up(&mut self, now: Instant) {
        if let Holder::Sleeper(since) = self.holder {
            (self.holder, self.last_sleep_was_long) = (Holder::Loop, now > since + LEASE / 2);
            self.renew(now);
        }
    }

    /// The progress thread has woken, and has received. `has_work` if it is not in vain.
    pub fn handle_thread_wake(&mut self, found: Found, has_work: bool, now: Instant) {
        self.is_thread_asleep = false;
        self.alarm.take_if(|at| *at <= now);
        if found.owes_acks
            && self
                .ack_left_at
                .take_if(|at| now >= *at + LEASE / 2)
                .is_some()
        {
            self.answers.note_miss();
        }
        if self.holder == Holder::Poller && self.thread_watches() && now < self.lease_end {
            let is_needed = found.has_write && found.input == Input::Some;
            self.needless_wakes = if is_needed {
                0
            } else {
                self.needless_wakes.saturating_add(1)
            };
        }
        if self.holder != Holder::Thread && now >= self.lease_end {
            if found.has_write && self.needless_wakes >= self.most_needless_wakes {
                self.needless_wakes = 0;
                self.most_needless_wakes = self.most_needless_wakes.saturating_mul(2);
            }
            if self.renewals >= STEADY_RENEWALS {
                self.backoff = LEASE / 2;
            } else if has_work
                && !self.thread_watches()
                && !matches!(self.holder, Holder::Sleeper(_))
            {
                self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
                self.no_takeover_before = now + self.backoff;
            }
            self.hand_back();
        }
        if found.input != Input::None {
            self.thread_spin.end_wait(now);
        }
    }

    /// The thread that drives has found packets that come, or leave, back to back. It waits for the
    /// next awake, since waking it would slow their sender.
    pub fn handle_stream(&mut self, now: Instant) {
        self.stream_until = now + SPIN;
    }

    /// The progress thread has answered a READ or an atomic, for which a program is waiting.
    pub fn handle_fetch(&mut self, now: Instant) {
        self.thread_spin.begin_wait(now);
    }

    /// The progress thread leaves the lane. Returns whether it is to sleep. `deadline` is asked for
    /// only then, and leaves out ACKs.
    pub fn thread_sleeps(
        &mut self,
        leaves_acks: bool,
        now: Instant,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> bool {
        let is_spinning = now < self.stream_until || self.thread_spin.is_on(now);
        if self.holder == Holder::Thread && is_spinning {
            return false;
        }
        if leaves_acks && self.holder == Holder::Thread {
            self.renew(now);
        }
        let deadline = match self.holder {
            Holder::Poller if !self.thread_watches() => None,
            Holder::Loop => None,
            _ => deadline(),
        };
        if deadline.is_some_and(|at| at <= now) {
            return false;
        }
        self.advance_alarm(deadline);
        self.advance_alarm((self.holder != Holder::Thread).then_some(self.lease_end));
        self.is_thread_asleep = true;
        true
    }
}
