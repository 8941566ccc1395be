//! Who drives the engine: a thread that polls a CQ if there is one, or else the progress thread.
//!
//! While the program polls, the progress thread stands by: it leaves the socket alone and only
//! looks in at each tick. That tick bounds every delay, so ACKs and posts may wait to be batched.

use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, TryLockError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use super::turn::Input;
use super::{Engine, progress};
use crate::system::{self, Private};
use crate::{Error, Port, Settings, lock};

/// A program that waits for events polls a few times after each, and that is not busy polling.
const POLLS_TO_TAKE_OVER: u32 = 32;
/// The most posts that wait for the next poll.
const BATCHED_POSTS: u32 = 64;
/// This many posts between two polls show a program that is after rate, not latency.
const BURST: u32 = 8;
const LONGEST_LEAVE: Duration = Duration::from_millis(500);

pub(super) struct Driven {
    pub engine: Engine,
    pub thread: Option<JoinHandle<()>>,
    /// When the progress thread next wakes by itself, unless it stands by.
    pub wake_at: Option<Instant>,
    /// Polling does not take over before this, having left packets waiting.
    pub watch_until: Instant,
    idle_polls: u32,
    posts_since_poll: u32,
    posts_in_bursts: bool,
}

/// Aligned, so that two lanes share no cache line.
#[repr(align(128))]
pub(crate) struct Driver {
    state: Mutex<Driven>,
    /// Threads blocked on the lock, which a spinning poller would otherwise starve.
    contenders: AtomicU32,
    /// The fork generation that joined the network, or 0.
    joined_in: AtomicU32,
    pub(super) standby: AtomicBool,
    pub(super) polls: AtomicU32,
    polls_when_armed: AtomicU32,
    has_batched_posts: AtomicBool,
    /// Wakes the progress thread.
    doorbell: OnceLock<Arc<Private<OwnedFd>>>,
    /// Set to have the progress thread take leave of the peers, and cleared when it has.
    pub(super) is_leaving: AtomicBool,
}

/// The locked engine. Letting go sends what the holder has caused.
pub(crate) struct Locked<'a> {
    driver: &'a Driver,
    state: MutexGuard<'a, Driven>,
    sends_on_drop: bool,
}

impl Driver {
    pub fn new(engine: Engine) -> Self {
        let watch_until = engine.resources.now;
        Self {
            state: Mutex::new(Driven {
                engine,
                thread: None,
                wake_at: None,
                watch_until,
                idle_polls: 0,
                posts_since_poll: 0,
                posts_in_bursts: false,
            }),
            contenders: AtomicU32::new(0),
            joined_in: AtomicU32::new(0),
            standby: AtomicBool::new(false),
            polls: AtomicU32::new(0),
            polls_when_armed: AtomicU32::new(0),
            has_batched_posts: AtomicBool::new(false),
            doorbell: OnceLock::new(),
            is_leaving: AtomicBool::new(false),
        }
    }

    /// Whether this is a forked child's copy of a running engine.
    pub fn is_inherited(&self) -> bool {
        ![0, system::generation()].contains(&self.joined_in.load(Relaxed))
    }

    fn try_state(&self) -> Option<MutexGuard<'_, Driven>> {
        match self.state.try_lock() {
            Ok(state) => Some(state),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, Driven> {
        self.try_state().unwrap_or_else(|| {
            self.contenders.fetch_add(1, Relaxed);
            let state = lock(&self.state);
            self.contenders.fetch_sub(1, Relaxed);
            state
        })
    }

    /// For a call that reads no clock and gives no QP anything to send.
    #[inline]
    pub fn lock_quietly(&self) -> Result<Locked<'_>, Error> {
        match self.is_inherited() {
            true => Err(Error::Forked),
            false => Ok(Locked {
                driver: self,
                state: self.state(),
                sends_on_drop: false,
            }),
        }
    }

    pub fn lock(&self) -> Result<Locked<'_>, Error> {
        let mut locked = self.lock_quietly()?;
        locked.sends_on_drop = true;
        locked.resources.now = Instant::now();
        Ok(locked)
    }

    /// The first post after a poll leaves at once, for latency, unless the last ones were a burst.
    /// Later ones go together.
    #[inline]
    pub fn lock_to_post(&self) -> Result<Locked<'_>, Error> {
        let mut locked = self.lock_quietly()?;
        let earlier = locked.state.posts_since_poll;
        // A burst of posts shows a thread that is at work on the device, as polling does.
        if earlier != 0 {
            self.note_poll(&locked.state);
        }
        locked.state.posts_since_poll = earlier.wrapping_add(1);
        locked.sends_on_drop =
            earlier == 0 && !locked.state.posts_in_bursts || !self.standby.load(Relaxed);
        if self.standby.load(Relaxed) && earlier != 0 && earlier.is_multiple_of(BATCHED_POSTS) {
            self.take_turn(&mut locked.state);
        }
        self.has_batched_posts.store(!locked.sends_on_drop, Relaxed);
        if locked.sends_on_drop {
            locked.resources.now = Instant::now();
        }
        Ok(locked)
    }

    /// Opens the sockets and starts the progress thread, the first time.
    pub fn join_network(
        self: &Arc<Self>,
        settings: &Settings,
        read_port: impl FnOnce() -> Arc<Port>,
    ) -> Result<(), Error> {
        let mut locked = self.lock()?;
        if locked.state.thread.is_none() {
            let doorbell = Arc::new(Private::new(eventfd(
                0,
                EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
            )?));
            let (receiver, news) = locked.join_network(settings, &read_port())?;
            let watched = progress::Watched {
                doorbell: doorbell.clone(),
                news,
                receiver,
            };
            let driver = self.clone();
            let spawned = system::spawn(move || progress::run(&driver, &watched));
            let handle = spawned.inspect_err(|_| locked.network = None)?;
            locked.state.thread = Some(handle);
            self.doorbell.get_or_init(|| doorbell);
            self.joined_in.store(system::generation(), Relaxed);
        }
        Ok(())
    }

    pub fn stop(&self) {
        let thread = self.state().thread.take();
        if let Some(thread) = thread {
            self.ring();
            let _ = thread.join();
        }
    }

    fn ring(&self) {
        if let Some(doorbell) = self.doorbell.get() {
            system::signal(doorbell);
        }
    }

    /// It waits for no lock, since `exit` may come from a signal handler on a thread that holds one.
    pub fn take_leave(&self) {
        let is_settled = |state: MutexGuard<Driven>| {
            !state.engine.owes_peers()
                && !state.engine.qps.is_ready()
                && !state.engine.cm.has_connections()
        };
        if self.is_inherited()
            || self.doorbell.get().is_none()
            || self.try_state().is_some_and(is_settled)
        {
            return;
        }
        self.is_leaving.store(true, Relaxed);
        self.ring();
        let give_up = Instant::now() + LONGEST_LEAVE;
        while self.is_leaving.load(Relaxed) && Instant::now() < give_up {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    pub(super) fn is_contended(&self) -> bool {
        self.contenders.load(Relaxed) != 0
    }

    #[inline]
    pub fn has_batched_posts(&self) -> bool {
        self.has_batched_posts.load(Relaxed)
    }

    /// Takes a turn for a thread that polls a CQ, unless another thread is at it.
    /// Returns how many polls in a row have found nothing.
    #[inline]
    pub fn poll(&self) -> u32 {
        let is_free = !self.is_inherited() && self.contenders.load(Relaxed) == 0;
        let state = is_free.then(|| self.try_state()).flatten();
        state.map_or(u32::MAX, |mut state| {
            match std::mem::take(&mut state.posts_since_poll) {
                0 => {}
                posts => state.posts_in_bursts = posts >= BURST,
            }
            self.has_batched_posts.store(false, Relaxed);
            self.take_turn(&mut state)
        })
    }

    #[inline]
    fn note_poll(&self, state: &Driven) {
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        self.polls.store(polls, Relaxed);
        let is_busy_polling =
            polls.wrapping_sub(self.polls_when_armed.load(Relaxed)) >= POLLS_TO_TAKE_OVER;
        if !self.standby.load(Relaxed)
            && is_busy_polling
            && state.engine.resources.now >= state.watch_until
        {
            self.standby.store(state.thread.is_some(), Relaxed);
            self.ring();
        }
    }

    fn take_turn(&self, state: &mut Driven) -> u32 {
        state.engine.resources.now = Instant::now();
        self.note_poll(state);
        let engine = &mut state.engine;
        let had_output = engine.qps.is_ready();
        if had_output || engine.qps.owe_acks() {
            engine.transmit(true);
        }
        let completed = engine.resources.completed;
        let had_input = engine.receive(self.standby.load(Relaxed)) != Input::None;
        // The program is likely to answer a completion, and the ACK can ride with that.
        let acks_now = engine.resources.completed == completed || !self.standby.load(Relaxed);
        if engine.has_output() || acks_now && engine.qps.owe_acks() {
            engine.transmit(acks_now);
        }
        state.idle_polls = if had_input || had_output {
            0
        } else {
            state.idle_polls.saturating_add(1)
        };
        self.wake_if_needed(state);
        state.idle_polls
    }

    /// The program is about to wait for an event, so the progress thread must watch the socket.
    pub fn hand_back(&self) {
        self.count_polls_afresh();
        if self.standby.load(Relaxed)
            && let Ok(_sends_what_waited) = self.lock()
        {
            self.standby.store(false, Relaxed);
            self.ring();
        }
    }

    pub(super) fn count_polls_afresh(&self) {
        self.polls_when_armed
            .store(self.polls.load(Relaxed), Relaxed);
    }

    fn wake_if_needed(&self, state: &mut Driven) {
        if self.standby.load(Relaxed) {
            return;
        }
        if let Some(deadline) = state
            .engine
            .deadline()
            .filter(|&at| state.wake_at.is_none_or(|wake| at < wake))
        {
            state.wake_at = Some(deadline);
            self.ring();
        }
    }
}

impl Locked<'_> {
    /// A held packet may have waited for this.
    #[inline]
    pub fn receive_was_posted(&mut self) {
        let Engine { qps, resources, .. } = &mut self.state.engine;
        qps.release_held(resources);
    }
}

impl Deref for Locked<'_> {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.state.engine
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.state.engine
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.sends_on_drop && !std::thread::panicking() {
            self.state.engine.transmit(true);
            self.driver.wake_if_needed(&mut self.state);
        }
    }
}
