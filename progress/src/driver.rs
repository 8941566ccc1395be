//! The lock around an engine, and the ways in which the program's threads take it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use rxe_rs_os as os;
use rxe_rs_os::{Doorbell, NoFork, lock, log, try_lock};
use rxe_rs_settings::Error;

use crate::engine::Engine;
use crate::policy::{Input, Policy, Post};

/// How long destroying a QP, or an exit, waits for room in the socket.
const LINGER: Duration = Duration::from_millis(200);
const LONGEST_LEAVE: Duration = Duration::from_millis(500);

pub(crate) struct Driven {
    pub engine: Engine,
    pub policy: Policy,
    idle_polls: u32,
}

/// Aligned, so that two lanes share no cache line.
#[repr(align(128))]
pub struct Driver {
    state: Mutex<Driven>,
    /// Threads blocked on the lock, which a spinning poller would otherwise starve.
    contenders: AtomicU32,
    /// The fork generation that started the progress thread, or 0.
    started_in: AtomicU32,
    /// These two follow the policy's, for threads that do not hold the lock.
    is_standing_by: AtomicBool,
    pub(crate) polls: AtomicU32,
    /// A CQ was armed, and the policy has not yet been told.
    was_armed: AtomicBool,
    has_deferred_posts: AtomicBool,
    /// Wakes the progress thread.
    pub(crate) doorbell: OnceLock<Doorbell>,
    /// Set to have the progress thread send all that is owed, and cleared when it has.
    pub(crate) is_leaving: AtomicBool,
}

impl Driven {
    fn drive(&mut self) -> u32 {
        let (engine, is_standing_by) = (&mut self.engine, self.policy.is_standing_by());
        let had_output = engine.lane.qps.is_ready();
        if had_output || engine.lane.qps.owe_acks() {
            engine.transmit(true);
        }
        let completed = engine.lane.resources.completed;
        let had_input = engine.receive(is_standing_by) != Input::None;
        // The program is likely to answer a completion, and the ACK can ride with that.
        let acks_now = engine.lane.resources.completed == completed || !is_standing_by;
        if engine.has_output() || acks_now && engine.lane.qps.owe_acks() {
            engine.transmit(acks_now);
        }
        self.policy.handle_deadline(|| engine.deadline());
        self.idle_polls = if had_input || had_output {
            0
        } else {
            self.idle_polls.saturating_add(1)
        };
        self.idle_polls
    }

    #[inline]
    fn send(&mut self) {
        self.engine.transmit(true);
        self.policy.handle_deadline(|| self.engine.deadline());
    }
}

impl Driver {
    pub fn new(engine: Engine) -> Self {
        Self {
            state: Mutex::new(Driven {
                policy: Policy::new(engine.now()),
                engine,
                idle_polls: 0,
            }),
            contenders: AtomicU32::new(0),
            started_in: AtomicU32::new(0),
            is_standing_by: AtomicBool::new(false),
            polls: AtomicU32::new(0),
            was_armed: AtomicBool::new(false),
            has_deferred_posts: AtomicBool::new(false),
            doorbell: OnceLock::new(),
            is_leaving: AtomicBool::new(false),
        }
    }

    /// From here on a forked child cannot use it, and `fork` no longer waits for its lock.
    pub(crate) fn mark_started(&self) {
        self.started_in.store(os::generation(), Relaxed);
    }

    #[inline]
    fn is_running(&self) -> bool {
        self.started_in.load(Relaxed) == os::generation()
    }

    /// Whether this is a forked child's copy of a running engine.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        ![0, os::generation()].contains(&self.started_in.load(Relaxed))
    }

    pub(crate) fn is_contended(&self) -> bool {
        self.contenders.load(Relaxed) != 0
    }

    #[inline]
    pub(crate) fn locked<R>(&self, work: impl FnOnce(&mut Driven) -> R) -> Result<R, Error> {
        let _no_fork = match self.is_running() {
            true => None,
            false if self.is_inherited() => return Err(Error::Forked),
            false => Some(NoFork::begin()),
        };
        let mut state = try_lock(&self.state).unwrap_or_else(|| {
            self.contenders.fetch_add(1, Relaxed);
            let state = lock(&self.state);
            self.contenders.fetch_sub(1, Relaxed);
            state
        });
        let result = work(&mut state);
        self.unlock(state);
        Ok(result)
    }

    #[inline]
    fn unlock(&self, mut state: MutexGuard<Driven>) {
        self.is_standing_by
            .store(state.policy.is_standing_by(), Relaxed);
        self.polls.store(state.policy.polls(), Relaxed);
        let must_wake = state.policy.take_wake();
        drop(state);
        if must_wake {
            self.wake();
        }
        log::flush();
    }

    pub(crate) fn wake(&self) {
        self.doorbell.get().inspect(|doorbell| doorbell.ring());
    }

    /// For a call that reads no clock and gives the lane nothing to send.
    #[inline]
    pub fn with<R>(&self, call: impl FnOnce(&mut Engine) -> R) -> Result<R, Error> {
        self.locked(|state| call(&mut state.engine))
    }

    /// Runs a call, and then sends what it has caused.
    pub fn run<R>(&self, call: impl FnOnce(&mut Engine) -> R) -> Result<R, Error> {
        self.locked(|state| {
            state.engine.read_clock();
            let result = call(&mut state.engine);
            state.send();
            result
        })
    }

    /// As [`Self::run`], once the ACKs that we owe and what was posted have left, as they would
    /// have from a NIC. A process may exit next.
    pub fn run_drained<R>(&self, call: impl FnOnce(&mut Engine) -> R) -> Result<R, Error> {
        const MOST_ROUNDS: usize = 16;
        let (give_up, mut call, mut rounds) = (Instant::now() + LINGER, Some(call), 0);
        loop {
            let (result, is_socket_full) = self.run(|engine| {
                engine.transmit(true);
                let is_done =
                    !engine.owes_peers() && (!engine.lane.qps.is_ready() || rounds >= MOST_ROUNDS);
                let call = call.take_if(|_| is_done || engine.now() > give_up);
                (
                    call.map(|call| call(engine)),
                    engine.egress().has_datagrams(),
                )
            })?;
            match result {
                Some(result) => return Ok(result),
                None if is_socket_full => os::pause(Duration::from_micros(200)),
                None => {}
            }
            rounds += 1;
        }
    }

    /// Runs a call that posts send requests. The policy says whether they leave at once.
    #[inline]
    pub fn post<R>(&self, call: impl FnOnce(&mut Engine) -> R) -> Result<R, Error> {
        self.locked(|state| {
            self.tell_of_arming(&mut state.policy);
            let plan = state.policy.handle_post(state.engine.now());
            if plan != Post::Defer {
                state.engine.read_clock();
            }
            if plan == Post::DriveFirst {
                state.drive();
            }
            self.has_deferred_posts.store(plan != Post::Send, Relaxed);
            let result = call(&mut state.engine);
            if plan == Post::Send {
                state.send();
            }
            result
        })
    }

    #[inline]
    pub fn has_deferred_posts(&self) -> bool {
        self.has_deferred_posts.load(Relaxed)
    }

    /// Drives the lane for a thread that polls a CQ, unless another thread is at it.
    /// Returns how many polls in a row have found nothing.
    #[inline]
    pub fn poll(&self) -> u32 {
        let is_free = self.is_running() && !self.is_contended();
        let Some(mut state) = is_free.then(|| try_lock(&self.state)).flatten() else {
            return u32::MAX;
        };
        let Driven { engine, policy, .. } = &mut *state;
        engine.read_clock();
        self.tell_of_arming(policy);
        policy.handle_poll(engine.now());
        self.has_deferred_posts.store(false, Relaxed);
        let idle_polls = state.drive();
        self.unlock(state);
        idle_polls
    }

    #[inline]
    fn tell_of_arming(&self, policy: &mut Policy) {
        if self.was_armed.load(Relaxed) {
            self.was_armed.store(false, Relaxed);
            policy.restart_count();
        }
    }

    /// The program is about to wait for an event. It takes the lock only if polling had taken over.
    pub fn hand_back(&self) {
        self.was_armed.store(true, Relaxed);
        if self.is_standing_by.load(Relaxed) {
            let _ = self.locked(|state| {
                state.policy.hand_back();
                state.engine.read_clock();
                state.send();
            });
        }
    }

    /// Sends what peers are owed. It waits for no lock, since `exit` may come from a signal handler
    /// on a thread that holds one.
    pub fn take_leave(&self) {
        let is_settled = |state: MutexGuard<Driven>| {
            !state.engine.owes_peers() && !state.engine.lane.qps.is_ready()
        };
        if self.is_running() && !try_lock(&self.state).is_some_and(is_settled) {
            self.is_leaving.store(true, Relaxed);
            self.wake();
            os::wait_until(LONGEST_LEAVE, || !self.is_leaving.load(Relaxed));
        }
    }
}
