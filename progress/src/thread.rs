//! The progress thread, which drives a lane whenever the program does not.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use rxe_rs_os as os;

use crate::driver::{Driven, Driver};
use crate::policy::{Holder, Input};
use crate::watch::{LinkDescriptors, Watch};

/// How long the end of a lane waits for the program's threads to let go of its socket.
const PATIENCE: Duration = Duration::from_millis(200);

/// Dropping it ends the thread.
pub struct ProgressThread {
    driver: Arc<Driver>,
    handle: Option<JoinHandle<()>>,
}

impl ProgressThread {
    pub fn start(driver: &Arc<Driver>, link: LinkDescriptors) -> io::Result<Self> {
        let watch = Watch::new(link)?;
        driver.watch.get_or_init(|| watch);
        driver.mark_started();
        let its_driver = driver.clone();
        let handle = os::await_start(|starting| {
            os::spawn(move || {
                let (driver, mut starting) = (its_driver, Some(starting));
                while !driver.has_ended.load(Relaxed) {
                    // One packet's panic must not leave every QP without progress.
                    let next = catch_unwind(AssertUnwindSafe(|| step(&driver)));
                    // The first step has mapped this thread's io_uring.
                    drop(starting.take());
                    match next.unwrap_or(Next::Yield) {
                        Next::Sleep => driver.watch.get().into_iter().for_each(Watch::sleep),
                        Next::Drive if !driver.is_contended() => {}
                        Next::Drive | Next::Yield => rustix::thread::sched_yield(),
                    }
                }
            })
        })?;
        Ok(Self {
            driver: driver.clone(),
            handle: Some(handle),
        })
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        let driver = &self.driver;
        driver.has_ended.store(true, SeqCst);
        driver.watch.get().inspect(|watch| watch.close_link());
        let _ = self.handle.take().map(JoinHandle::join);
        os::wait_until(PATIENCE, || driver.sleepers.load(Acquire) == 0);
    }
}

enum Next {
    Drive,
    Yield,
    Sleep,
}

fn step(driver: &Driver) -> Next {
    if driver.is_leaving.load(Relaxed) {
        let _ = driver.run_drained(|_| {});
        driver.is_leaving.store(false, Relaxed);
    }
    driver.locked(drive).unwrap_or(Next::Sleep)
}

fn drive(state: &mut Driven) -> Next {
    let Driven { engine, policy, .. } = state;
    engine.read_clock();
    let (now, had_output) = (engine.now(), engine.lane.qps.is_ready());
    let found = engine.look(false, state.is_writable);
    let is_idle = !had_output && found.input == Input::None;
    policy.handle_thread_wake(found, !is_idle || found.owes_acks, now);
    if found.input == Input::Stream || had_output && engine.lane.qps.is_ready() {
        policy.handle_stream(now);
    } else if !had_output && engine.lane.qps.is_ready() {
        policy.handle_fetch(now);
    }
    let leaves_acks =
        policy.handle_input(found, now) && !matches!(policy.holder(), Holder::Sleeper(_));
    engine.transmit(!leaves_acks);
    let sleeps = policy.thread_sleeps(leaves_acks, now, || {
        // A record that comes after this rings, and the deadline shows one that came before.
        engine.request_wakes();
        engine.deadline(!leaves_acks)
    });
    match (sleeps, is_idle) {
        (true, _) => Next::Sleep,
        (_, true) => Next::Yield,
        (_, false) => Next::Drive,
    }
}
