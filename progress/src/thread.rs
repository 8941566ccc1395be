//! The progress thread, which drives a lane whenever the program does not.

use std::io;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rxe_rs_link::Receiver;
use rxe_rs_os as os;
use rxe_rs_os::{Doorbell, Private, log};

use crate::driver::{Driven, Driver};
use crate::policy::{Input, PollerGone, Sleep, Ticks};

/// Dropping it ends the thread.
pub struct ProgressThread {
    driver: Arc<Driver>,
    must_end: Arc<AtomicBool>,
    handle: Option<JoinHandle<()>>,
}

impl ProgressThread {
    /// `link` are the descriptors that show packets: the socket, and the rings' doorbells.
    pub fn start(
        driver: &Arc<Driver>,
        link: (Receiver, Arc<Private<OwnedFd>>),
    ) -> io::Result<Self> {
        let doorbell = Doorbell::new()?;
        driver.doorbell.get_or_init(|| doorbell);
        driver.mark_started();
        let must_end = Arc::new(AtomicBool::new(false));
        let mut progress = Progress {
            driver: driver.clone(),
            link,
            sleep: Sleep::Spin,
            slept_at: Instant::now(),
            ticks: Ticks::default(),
            is_idle: true,
        };
        let has_ended = must_end.clone();
        let handle = os::await_start(|starting| {
            os::spawn(move || {
                let mut starting = Some(starting);
                while !has_ended.load(Relaxed) {
                    // One packet's panic must not leave every QP without progress.
                    let _ = catch_unwind(AssertUnwindSafe(|| progress.step()));
                    // The first step never sleeps, and maps this thread's io_uring.
                    drop(starting.take());
                }
            })
        })?;
        Ok(Self {
            driver: driver.clone(),
            must_end,
            handle: Some(handle),
        })
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.must_end.store(true, Relaxed);
        self.driver.wake();
        let _ = self.handle.take().map(JoinHandle::join);
    }
}

struct Progress {
    driver: Arc<Driver>,
    link: (Receiver, Arc<Private<OwnedFd>>),
    sleep: Sleep,
    slept_at: Instant,
    ticks: Ticks,
    is_idle: bool,
}

impl Progress {
    fn step(&mut self) {
        let [was_woken, has_local_packets] = self.wait();
        let mut poller_gone = None;
        if self.sleep == Sleep::StandBy && !was_woken {
            poller_gone = self.ticks.tick(self.driver.polls.load(Relaxed));
            if poller_gone.is_none() {
                return;
            }
        }
        let driver = self.driver.clone();
        let _ = driver.locked(|state| self.drive(state, poller_gone, has_local_packets));
        if driver.is_leaving.load(Relaxed) {
            let _ = driver.run_drained(|_| {});
            driver.is_leaving.store(false, Relaxed);
        }
    }

    /// Returns whether its own doorbell has rung, and whether a ring's has.
    fn wait(&self) -> [bool; 2] {
        let timeout = self.sleep.timeout(self.slept_at);
        let Some(doorbell) = self
            .driver
            .doorbell
            .get()
            .filter(|_| timeout != Some(Duration::ZERO))
        else {
            if self.is_idle || self.driver.is_contended() {
                rustix::thread::sched_yield();
            }
            return [false; 2];
        };
        let mut fds = [
            PollFd::new(doorbell, PollFlags::IN),
            PollFd::new(&**self.link.1, PollFlags::IN),
            PollFd::new(&**self.link.0, PollFlags::IN),
        ];
        let watched = if self.sleep == Sleep::StandBy {
            1
        } else {
            fds.len()
        };
        os::wait_for(&mut fds[..watched], log::flush_before_sleep(timeout));
        let [was_woken, has_local_packets, _] = fds.map(|fd| !fd.revents().is_empty());
        if was_woken {
            doorbell.clear();
        }
        [was_woken, has_local_packets]
    }

    fn drive(
        &mut self,
        state: &mut Driven,
        poller_gone: Option<PollerGone>,
        has_local_packets: bool,
    ) {
        let Driven { engine, policy, .. } = state;
        engine.read_clock();
        if let Some(attachment) = engine.attachment.as_ref().filter(|_| has_local_packets) {
            attachment.carrier.inlets.clear_doorbells();
        }
        let (now, had_output) = (engine.now(), engine.lane.qps.is_ready());
        let input = engine.receive(false);
        self.is_idle = !had_output && input == Input::None;
        if input == Input::Stream || had_output && engine.lane.qps.is_ready() {
            policy.handle_stream(now);
        }
        engine.transmit(true);
        if let Some(gone) = poller_gone {
            policy.handle_poller_gone(gone, !self.is_idle, now);
        }
        self.sleep = policy.choose_sleep(now, || {
            // A record that comes after this rings, and the deadline shows one that came before.
            engine.attachment.as_ref()?.carrier.inlets.request_wakes();
            engine.deadline()
        });
        (self.slept_at, self.ticks.polls) = (now, policy.polls());
    }
}
