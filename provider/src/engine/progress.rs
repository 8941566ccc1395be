//! The progress thread, which drives the engine whenever the program does not.

use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Driver;
use super::turn::Input;
use crate::link::Receiver;
use crate::system::Private;

const TICK: Duration = Duration::from_millis(1);
/// Fewer polls in a tick mean that the program has turned to something else.
const POLLS_PER_TICK: u32 = 2;
/// A program that stops polling to spin on memory is not trusted again for a time, which doubles.
const LONGEST_DISTRUST: Duration = Duration::from_millis(512);
/// Ticks of steady polling that earn the trust back.
const TICKS_TO_TRUST: u32 = 8;
/// In a stream the next packets are waited for awake, since waking us would slow their sender.
const SPIN: Duration = Duration::from_micros(100);
/// Of the turns that follow one another with no wait, one in this many looks for news.
const TURNS_PER_LOOK: u32 = 32;

pub(super) struct Watched {
    pub doorbell: Arc<Private<OwnedFd>>,
    pub news: Private<OwnedFd>,
    pub receiver: Receiver,
}

struct Progress<'a> {
    driver: &'a Driver,
    watched: &'a Watched,
    timeout: Option<Duration>,
    stands_by: bool,
    polls: u32,
    steady_ticks: u32,
    distrust: Duration,
    spin_until: Instant,
    is_idle: bool,
    turns: u32,
}

pub(super) fn run(driver: &Driver, watched: &Watched) {
    let timeout = Some(Duration::ZERO);
    let mut progress = Progress {
        driver,
        watched,
        timeout,
        stands_by: false,
        polls: 0,
        steady_ticks: 0,
        distrust: TICK,
        spin_until: Instant::now(),
        is_idle: true,
        turns: 0,
    };
    // One packet's panic must not leave every QP without progress.
    while catch_unwind(AssertUnwindSafe(|| progress.step())).unwrap_or(true) {}
}

impl Progress<'_> {
    /// Waits once, and takes a turn if one is needed. Returns false when the device closes.
    fn step(&mut self) -> bool {
        self.turns = self.turns.wrapping_add(1);
        if self.timeout == Some(Duration::ZERO) {
            if self.is_idle || self.driver.is_contended() {
                rustix::thread::sched_yield();
            }
            if !self.turns.is_multiple_of(TURNS_PER_LOOK) {
                return self.take_turn(false, false);
            }
        }
        let Watched {
            doorbell,
            news,
            receiver,
        } = self.watched;
        let mut fds = [
            PollFd::new(&***doorbell, PollFlags::IN),
            PollFd::new(&**news, PollFlags::IN),
            PollFd::new(&***receiver, PollFlags::IN),
        ];
        let timeout = self
            .timeout
            .and_then(|timeout| Timespec::try_from(timeout).ok());
        let _ = poll(
            &mut fds[..if self.stands_by { 2 } else { 3 }],
            timeout.as_ref(),
        );
        let [was_rung, has_news, _] = fds.map(|fd| !fd.revents().is_empty());
        if was_rung {
            let _ = rustix::io::read(&***doorbell, &mut [0; 8]);
        }

        let is_tick = self.stands_by && !was_rung && !has_news;
        let polls = self.driver.polls.load(Relaxed);
        if is_tick
            && polls.wrapping_sub(std::mem::replace(&mut self.polls, polls)) >= POLLS_PER_TICK
        {
            self.steady_ticks = self.steady_ticks.saturating_add(1);
            return true;
        }
        self.take_turn(is_tick, has_news)
    }

    fn take_turn(&mut self, poller_is_gone: bool, has_news: bool) -> bool {
        let mut state = self.driver.state();
        let now = Instant::now();
        let engine = &mut state.engine;
        engine.resources.now = now;
        if has_news {
            engine.handle_news();
        }
        let (had_output, input) = (engine.qps.is_ready(), engine.receive(false));
        let was_left_waiting = had_output || input != Input::None;
        self.is_idle = !was_left_waiting;
        if input == Input::Stream || had_output && engine.qps.is_ready() {
            self.spin_until = now + SPIN;
        }
        engine.transmit(true);
        if self.driver.is_leaving.load(Relaxed) {
            engine.take_leave();
            self.driver.is_leaving.store(false, Relaxed);
        }
        if poller_is_gone {
            self.driver.standby.store(false, Relaxed);
            self.driver.count_polls_afresh();
            if std::mem::take(&mut self.steady_ticks) >= TICKS_TO_TRUST {
                self.distrust = TICK;
            } else if was_left_waiting {
                self.distrust = (self.distrust * 2).min(LONGEST_DISTRUST);
                state.watch_until = now + self.distrust;
            }
        }
        self.stands_by = self.driver.standby.load(Relaxed);
        self.polls = self.driver.polls.load(Relaxed);
        let is_spinning = now < self.spin_until;
        if !self.stands_by && !is_spinning {
            state.engine.request_bells();
        }
        state.wake_at = if is_spinning {
            Some(now)
        } else {
            state.engine.deadline()
        };
        self.timeout = match self.stands_by {
            true => Some(TICK),
            false => state.wake_at.map(|at| at.saturating_duration_since(now)),
        };
        state.thread.is_some()
    }
}
