//! The lock around an engine, and the ways in which the program's threads take it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use rxe_rs_os as os;
use rxe_rs_os::{NoFork, ReadyList, lock, log, try_lock};
use rxe_rs_settings::Error;

use crate::engine::Engine;
use crate::policy::{Found, Holder, Input, Policy, Post};
use crate::watch::Watch;

/// How long destroying a QP, or an exit, waits for room in the socket.
const LINGER: Duration = Duration::from_millis(200);
const LONGEST_LEAVE: Duration = Duration::from_millis(500);
/// An event loop polls each CQ until it is empty, and is not waiting for the link then.
const SPARE_POLLS: u8 = 3;

pub(crate) struct Driven {
    pub engine: Engine,
    pub policy: Policy,
    /// A peer may write to some region.
    pub is_writable: bool,
    /// As the [`Watch`] has been told.
    thread_watches: bool,
    idle_polls: u32,
}

/// What threads tell the policy, and learn of it, without the lock.
#[derive(Default)]
struct Signs {
    has_poller: AtomicBool,
    awaits_step_away: AtomicBool,
    has_deferred_posts: AtomicBool,
    spare_polls: AtomicU8,
    was_armed: AtomicBool,
    was_polled: AtomicBool,
}

#[inline]
fn take(flag: &AtomicBool) -> bool {
    let is_set = flag.load(Relaxed);
    if is_set {
        flag.store(false, Relaxed);
    }
    is_set
}

/// Aligned, so that two lanes share no cache line.
#[repr(align(128))]
pub struct Driver {
    state: Mutex<Driven>,
    /// Threads blocked on the lock, which a spinning poller would otherwise starve.
    contenders: AtomicU32,
    /// The fork generation that started the progress thread, or 0.
    started_in: AtomicU32,
    signs: Signs,
    pub(crate) watch: OnceLock<Watch>,
    /// The thread that last armed a CQ, or 0.
    pub(crate) armer: AtomicUsize,
    /// The events that it has raised in its own wait.
    pub(crate) ready: Arc<ReadyList>,
    /// The program's threads that are asleep on the link.
    pub(crate) sleepers: AtomicU32,
    /// Set to have the progress thread send all that is owed, and cleared when it has.
    pub(crate) is_leaving: AtomicBool,
    pub(crate) has_ended: AtomicBool,
}

impl Driven {
    /// For a thread of the program.
    #[inline]
    pub fn drive(&mut self) -> Found {
        let Self { engine, policy, .. } = self;
        let had_output = engine.lane.qps.is_ready();
        if had_output || engine.lane.qps.owe_acks() {
            engine.transmit(true);
        }
        let found = engine.look(policy.holder() == Holder::Poller, self.is_writable);
        let is_held = matches!(policy.holder(), Holder::Poller | Holder::Loop);
        let acks_now = !(policy.handle_input(found, engine.now()) && is_held);
        if engine.has_output() || acks_now && found.owes_acks {
            engine.transmit(acks_now);
        }
        policy.handle_deadline(engine.now(), || engine.deadline(true));
        self.idle_polls = match found.input != Input::None || had_output {
            true => 0,
            false => self.idle_polls.saturating_add(1),
        };
        found
    }

    #[inline]
    pub fn send(&mut self) {
        self.engine.transmit(true);
        (self.policy).handle_deadline(self.engine.now(), || self.engine.deadline(true));
    }
}

impl Driver {
    pub fn new(engine: Engine) -> Self {
        Self {
            ready: engine.lane.resources.waiter.ready.clone(),
            state: Mutex::new(Driven {
                policy: Policy::new(engine.now()),
                engine,
                is_writable: false,
                thread_watches: true,
                idle_polls: 0,
            }),
            contenders: 0.into(),
            started_in: 0.into(),
            signs: Signs::default(),
            watch: OnceLock::new(),
            armer: 0.into(),
            sleepers: 0.into(),
            is_leaving: false.into(),
            has_ended: false.into(),
        }
    }

    /// From here on a forked child cannot use it, and `fork` no longer waits for its lock.
    pub(crate) fn mark_started(&self) {
        self.started_in.store(os::generation(), Relaxed);
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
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
        let (_no_fork, mut state) = self.lock()?;
        let result = work(&mut state);
        self.unlock(state);
        Ok(result)
    }

    #[inline(always)]
    fn lock(&self) -> Result<(Option<NoFork>, MutexGuard<'_, Driven>), Error> {
        let no_fork = match self.is_running() {
            true => None,
            false if self.is_inherited() => return Err(Error::Forked),
            false => Some(NoFork::begin()),
        };
        let state = try_lock(&self.state).unwrap_or_else(|| {
            self.contenders.fetch_add(1, Relaxed);
            let state = lock(&self.state);
            self.contenders.fetch_sub(1, Relaxed);
            state
        });
        Ok((no_fork, state))
    }

    /// Carries out what the policy has decided.
    #[inline]
    fn unlock(&self, mut state: MutexGuard<Driven>) {
        let (signs, holder) = (&self.signs, state.policy.holder());
        signs.has_poller.store(holder == Holder::Poller, Relaxed);
        (signs.awaits_step_away).store(state.policy.awaits_step_away(), Relaxed);
        if holder != Holder::Loop {
            signs.spare_polls.store(0, Relaxed);
        }
        let mut orders = state.policy.take_orders();
        // A thread that has been told of an event may never read it, nor wait where we see it.
        if holder != Holder::Loop || orders.alarm.is_some() {
            self.ready.settle();
        }
        if let Some(watch) = self.watch.get() {
            orders.alarm.inspect(|&at| watch.set_alarm(at));
            if state.thread_watches != state.policy.thread_watches() {
                state.thread_watches ^= true;
                orders.wake |= state.thread_watches && state.engine.request_wakes();
                watch.set_watching(state.thread_watches);
            }
        }
        drop(state);
        if orders.wake {
            self.wake();
        }
        log::flush();
    }

    /// As [`Self::unlock`], where the policy has decided nothing.
    #[inline]
    fn unlock_unchanged(state: MutexGuard<Driven>) {
        drop(state);
        log::flush();
    }

    pub(crate) fn wake(&self) {
        self.watch.get().inspect(|watch| watch.doorbell.ring());
    }

    /// For a call that reads no clock and gives the lane nothing to send.
    #[inline]
    pub fn with<R>(&self, call: impl FnOnce(&mut Engine) -> R) -> Result<R, Error> {
        self.locked(|state| call(&mut state.engine))
    }

    /// For a call that posts receives. A packet that has waited for one may ask for credit.
    #[inline]
    pub fn post_receives<R>(&self, call: impl FnOnce(&mut Engine) -> R) -> Result<R, Error> {
        let (_no_fork, mut state) = self.lock()?;
        let result = call(&mut state.engine);
        let resources = &state.engine.lane.resources;
        if resources.link.has_unsent() || resources.adversary.is_some() {
            state.engine.read_clock();
            state.send();
            self.unlock(state);
        } else {
            Self::unlock_unchanged(state);
        }
        Ok(result)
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
                engine.lane.qps.hasten_acks();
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
        let (_no_fork, mut state) = self.lock()?;
        let joins_batch = self.has_deferred_posts() && state.policy.join_batch();
        let mut plan = (!joins_batch).then(|| self.plan_post(&mut state));
        let result = call(&mut state.engine);
        let is_awaited = std::mem::take(&mut state.engine.lane.has_awaited_post);
        if is_awaited && state.policy.end_batch() {
            plan = Some(Post::Send);
        }
        if plan == Some(Post::Send) {
            state.send();
            state.policy.end_post(Instant::now);
        }
        match plan {
            Some(_) => self.unlock(state),
            None => Self::unlock_unchanged(state),
        }
        Ok(result)
    }

    #[inline]
    fn plan_post(&self, state: &mut Driven) -> Post {
        state.engine.read_clock();
        let now = state.engine.now();
        self.read_signs(&mut state.policy, now);
        let plan = state.policy.handle_post(now);
        if plan == Post::DriveFirst {
            state.drive();
            state.policy.end_post(Instant::now);
        }
        let has_poller = state.policy.holder() == Holder::Poller;
        if plan == Post::Defer && !has_poller {
            state.engine.egress().merge_flows();
        }
        (self.signs.has_deferred_posts).store(plan != Post::Send && has_poller, Relaxed);
        self.spare_next_polls();
        plan
    }

    /// It holds only while an event loop has the lane.
    #[inline]
    pub(crate) fn spare_next_polls(&self) {
        self.signs.spare_polls.store(SPARE_POLLS, Relaxed);
    }

    #[inline]
    pub fn has_deferred_posts(&self) -> bool {
        self.signs.has_deferred_posts.load(Relaxed)
    }

    /// Drives the lane for a thread that polls a CQ, unless another thread is at it.
    /// Returns how many polls in a row have found nothing.
    #[inline]
    pub fn poll(&self) -> u32 {
        if let Some(left) = self.signs.spare_polls.load(Relaxed).checked_sub(1) {
            self.signs.spare_polls.store(left, Relaxed);
            return 0;
        }
        let is_free = self.is_running() && !self.is_contended();
        let Some(mut state) = is_free.then(|| try_lock(&self.state)).flatten() else {
            return u32::MAX;
        };
        state.engine.read_clock();
        let now = state.engine.now();
        self.read_signs(&mut state.policy, now);
        state.policy.handle_poll(now);
        self.signs.has_deferred_posts.store(false, Relaxed);
        let found = state.drive();
        state.policy.end_poll(found, now);
        let idle_polls = state.idle_polls;
        self.unlock(state);
        idle_polls
    }

    /// The program has taken a completion.
    #[inline]
    pub(crate) fn note_completion(&self) {
        if !self.signs.was_polled.load(Relaxed) {
            self.signs.was_polled.store(true, Relaxed);
        }
        if self.signs.awaits_step_away.load(Relaxed) {
            let _ = self.locked(|state| state.policy.step_away());
        }
    }

    #[inline]
    fn read_signs(&self, policy: &mut Policy, now: Instant) {
        if take(&self.signs.was_armed) {
            policy.restart_count();
        }
        if take(&self.signs.was_polled) {
            policy.note_polling(now);
        }
    }

    /// The program has armed a CQ. It takes the lock only if polling had taken over.
    pub(crate) fn end_polling(&self) {
        self.signs.was_armed.store(true, Relaxed);
        if self.signs.has_poller.load(Relaxed) {
            self.hand_back(|policy, _| policy.hand_back());
        }
    }

    pub(crate) fn hand_back(&self, tell: impl FnOnce(&mut Policy, Instant)) {
        let _ = self.locked(|state| {
            state.engine.read_clock();
            tell(&mut state.policy, state.engine.now());
            state.send();
        });
    }

    /// Sends what peers are owed. It waits for no lock, since `exit` may come from a signal handler
    /// on a thread that holds one.
    pub fn take_leave(&self) {
        let is_settled = |state: MutexGuard<Driven>| {
            let qps = &state.engine.lane.qps;
            !state.engine.owes_peers() && !qps.is_ready() && !qps.owe_late_acks()
        };
        if self.is_running() && !try_lock(&self.state).is_some_and(is_settled) {
            self.is_leaving.store(true, Relaxed);
            self.wake();
            os::wait_until(LONGEST_LEAVE, || !self.is_leaving.load(Relaxed));
        }
    }
}
