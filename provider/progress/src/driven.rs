//! An engine and its policy: all that a thread does while it holds a lane's lock.
//!
//! Nothing here waits, and the caller sets the engine's time, so a simulation can play every thread.

use rxe_rs_lane::Lane;
use rxe_rs_os::Awaited;
use rxe_rs_transport::Instant;
use rxe_rs_transport::tuning::{SHORTEST_PAUSE, SPARE_POLLS};

use crate::engine::Engine;
use crate::policy::{Holder, Idleness, Input, Orders, Policy};

/// What the progress thread does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Drive,
    /// Drive again, but offer the core to other threads first.
    Yield,
    Sleep,
}

pub struct Driven {
    pub(crate) engine: Engine,
    policy: Policy,
    idle_polls: u32,
    /// When a spinning waiter next checks the program's other descriptors.
    check_at: Instant,
}

impl Driven {
    pub fn new(lane: Lane) -> Self {
        Self {
            policy: Policy::new(lane.now()),
            idle_polls: 0,
            check_at: lane.now(),
            engine: Engine::new(lane),
        }
    }

    pub fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    #[inline]
    fn now(&self) -> Instant {
        self.engine.lane.now()
    }

    #[inline]
    pub fn holder(&self) -> Holder {
        self.policy.holder()
    }

    #[inline]
    pub fn has_waiting_posts(&self) -> bool {
        self.policy.has_waiting_posts()
    }

    /// Takes what the driver must do to the progress thread. Call it before the lock is let go.
    #[inline]
    pub fn poll_orders(&mut self) -> Orders {
        let mut orders = self.policy.poll_orders();
        // A ring wakes a thread that watches the link only if it has been asked to.
        let must_ask = orders.watch == Some(true)
            || self.policy.is_link_slept_on() && self.engine.has_answered_doorbell();
        orders.wake |= must_ask && self.engine.request_wakes();
        orders
    }

    /// Sends what a call has caused.
    #[inline]
    pub fn send(&mut self) {
        self.engine.transmit();
        (self.policy).handle_send(self.now(), || self.engine.deadline());
    }

    /// Sends and receives once. Returns whether that has made a completion, and what has arrived.
    #[inline]
    fn drive(&mut self, is_spinning: bool) -> (bool, Input) {
        let (completed, messages) = self.engine.lane.completions_made();
        let had_output = self.engine.lane.is_ready();
        if had_output {
            self.engine.transmit();
        }
        let input = self.engine.receive(is_spinning);
        if input != Input::None || self.engine.lane.has_output() {
            self.engine.transmit();
        }
        (self.policy).handle_send(self.now(), || self.engine.deadline());
        let (now_completed, now_messages) = self.engine.lane.completions_made();
        self.policy.handle_messages(now_messages - messages);
        self.idle_polls = match input != Input::None || had_output {
            true => 0,
            false => self.idle_polls.saturating_add(1),
        };
        (now_completed != completed, input)
    }

    /// Tells the policy of `count` polls that found a completion, and so took no lock.
    #[inline]
    pub fn handle_full_polls(&mut self, count: u32) {
        // An event loop may drain any number of completions per event without busy polling.
        let is_loop = self.holder() == Holder::Loop;
        (self.policy).handle_polls(if is_loop { 0 } else { count }, self.now());
    }

    /// Drives the lane for a poll that found its CQ empty.
    #[inline]
    pub fn handle_poll(&mut self) -> Idleness {
        let will_be_back = matches!(self.holder(), Holder::Poller | Holder::Loop);
        let (has_completed, input) = self.drive(will_be_back);
        self.policy.handle_core_wait(self.engine.core_wait());
        (self.policy).handle_empty_poll(input, has_completed, self.now());
        Idleness {
            polls: self.idle_polls,
            gives_way: self.gives_way(),
        }
    }

    /// Whether the thread that has just polled is to stay, and call [`Self::handle_poll`] again.
    #[inline]
    pub fn awaits_write(&self) -> bool {
        self.policy.awaits_write()
    }

    /// Whether a thread that spins is to leave its core to a neighbour now.
    #[inline]
    fn gives_way(&mut self) -> bool {
        self.idle_polls % (SPARE_POLLS + 1) == SPARE_POLLS && self.engine.shares_core()
    }

    /// Returns whether the requests just posted wait for later ones. If not, [`Self::send_posts`]
    /// must follow. This does not use the time, because reading the clock costs as much as a small
    /// post.
    #[inline]
    pub fn handle_post(&mut self) -> bool {
        self.policy.handle_post() & !self.engine.lane.take_urgent_post()
    }

    /// Returns whether a post has completed at once, and the poll that finds it is to call
    /// [`Self::expect_write`].
    #[inline]
    pub fn send_posts(&mut self) -> bool {
        let before = self.engine.lane.completions_made();
        self.engine.note_posts(self.policy.is_bursting());
        self.policy.handle_batch(self.now());
        self.send();
        self.policy.expects_write() && self.engine.lane.completions_made() != before
    }

    /// Treats a poll that has found a completion as one that has made it.
    pub fn expect_write(&mut self) {
        self.policy.handle_empty_poll(Input::None, true, self.now());
    }

    #[inline]
    pub fn handle_arming(&mut self) {
        self.policy.handle_arming();
    }

    /// The waiter has ended, or with `is_shared` a second thread has armed one of the lane's CQs.
    pub fn handle_new_waiter(&mut self, is_shared: bool) {
        self.policy.handle_new_waiter(is_shared, self.now());
        self.send();
    }

    /// Drives the lane once for the waiter, which is the thread that has armed a CQ. Returns whether
    /// there was a completion.
    fn look(&mut self, awaited: Option<Awaited>, is_spinning: bool) -> bool {
        self.engine.lane.set_awaited(awaited);
        let (has_completed, input) = self.drive(is_spinning);
        self.engine.lane.set_awaited(None);
        self.policy.handle_look(input, has_completed, self.now());
        has_completed
    }

    /// Starts the waiter's wait, and drives the lane once if it may. Returns whether it did.
    pub fn begin_wait(&mut self, awaited: Option<Awaited>) -> bool {
        let is_ours = self.policy.handle_wait(self.now());
        if is_ours {
            self.check_at = self.now() + SHORTEST_PAUSE;
            self.look(awaited, true);
        }
        is_ours
    }

    /// Drives the lane once more for the waiter. Returns whether it should now check if its wait is
    /// over, or `None` if it is time to sleep.
    pub fn spin(&mut self, awaited: Option<Awaited>) -> Option<bool> {
        let now = self.now();
        self.policy.loop_spins(now).then(|| {
            let is_due = self.look(awaited, true) || now >= self.check_at || self.gives_way();
            if is_due {
                self.check_at = now + SHORTEST_PAUSE;
            }
            is_due
        })
    }

    /// Prepares for the waiter's sleep on the link, and returns whether the lane has work at once.
    /// Returns `None` if the waiter does not hold the lane.
    pub fn fall_asleep(&mut self) -> Option<bool> {
        (self.holder() == Holder::Loop).then(|| {
            if self.engine.lane.has_output() {
                self.send();
            }
            self.engine.lane.drop_early_timers();
            self.engine.request_wakes();
            let (now, deadline) = (self.now(), self.engine.deadline());
            self.policy.handle_sleep(now, deadline);
            deadline.is_some_and(|at| at <= now)
        })
    }

    /// Drives the lane for a waiter that has woken. If a ring woke it, a quiet socket can wait.
    pub fn wake_up(&mut self, awaited: Option<Awaited>) {
        self.policy.handle_waking(self.now());
        if self.holder() == Holder::Loop {
            let was_rung = self.engine.was_rung();
            self.look(awaited, was_rung);
        }
    }

    /// One step of the progress thread. `has_slept` if the last step returned [`Next::Sleep`].
    pub fn step(&mut self, has_slept: bool) -> Next {
        let Self { engine, policy, .. } = self;
        let (now, had_output) = (engine.lane.now(), engine.lane.is_ready());
        let is_spinning = !has_slept || engine.was_rung();
        let input = match engine.receive(is_spinning) {
            _ if had_output && engine.lane.is_ready() => Input::Stream,
            Input::Some | Input::Write if engine.lane.is_ready() => Input::Fetch,
            input => input,
        };
        policy.handle_thread_wake(input, had_output || input != Input::None, now);
        engine.transmit();
        let sleeps = policy.poll_thread_sleep(now, || {
            // A later record rings the doorbell, and an earlier one makes the deadline now.
            engine.request_wakes();
            engine.deadline()
        });
        match input {
            _ if sleeps => Next::Sleep,
            Input::None => Next::Yield,
            _ => Next::Drive,
        }
    }
}
