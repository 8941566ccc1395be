//! A thread of the program that waits for events drives the lanes whose CQs it has armed.
//!
//! A packet then wakes that thread itself. The caller makes the system calls that wait. It calls
//! [`begin`], and then [`look`] until that says to sleep. It sleeps between [`fall_asleep`] and
//! [`wake_up`], and starts again with [`look`]. It may stop at any point, as every lease ends.
//!
//! The caller must also call [`offer_events`], because no descriptor shows the events that it raises
//! itself.

use std::cell::{Cell, RefCell};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::{Arc, Weak};

use rxe_rs_os::{Awaited, Interest, this_thread};

use crate::driven::Driven;
use crate::driver::Driver;

/// One thread drives at most this many lanes. Any others are left to their progress threads.
const MOST_LANES: usize = 8;
pub const MOST_DESCRIPTORS: usize = 2 * MOST_LANES;

struct Armed {
    driver: Weak<Driver>,
    /// Whether this thread is counted among the lane's sleepers.
    is_asleep: bool,
}

thread_local! {
    static ARMED: RefCell<Vec<Armed>> = const { RefCell::new(Vec::new()) };
    static HAS_ARMED: Cell<bool> = const { Cell::new(false) };
}

impl Armed {
    fn note_waking(&mut self, driver: &Driver) {
        if std::mem::take(&mut self.is_asleep) {
            driver.sleepers.fetch_sub(1, Release);
        }
    }
}

/// Gives the lane back when the thread ends, which it may do by cancellation while it sleeps.
impl Drop for Armed {
    fn drop(&mut self) {
        if let Some(driver) = self.driver.upgrade().filter(|driver| driver.is_running()) {
            let was_armer = (driver.armer).compare_exchange(this_thread(), 0, Relaxed, Relaxed);
            if was_armer.is_ok() {
                let _ = driver.locked(|state| state.handle_new_waiter(false));
            }
            self.note_waking(&driver);
        }
    }
}

/// Notes that this thread has armed one of the lane's CQs.
#[inline]
pub(crate) fn note_arming(driver: &Arc<Driver>) {
    if driver.armer.load(Relaxed) != this_thread() {
        change_armer(driver);
    }
    driver.end_polling();
}

#[cold]
fn change_armer(driver: &Arc<Driver>) {
    if driver.armer.swap(this_thread(), Relaxed) != 0 {
        let _ = driver.locked(|state| state.handle_new_waiter(true));
    }
    with_armed(|armed| {
        armed.retain(|lane| lane.driver.strong_count() != 0);
        let is_known = |lane: &Armed| lane.driver.as_ptr() == Arc::as_ptr(driver);
        if armed.len() < MOST_LANES && !armed.iter().any(is_known) {
            armed.push(Armed {
                driver: Arc::downgrade(driver),
                is_asleep: false,
            });
        }
    });
    HAS_ARMED.set(true);
}

/// Calls `call` with this thread's list of lanes. The call is skipped if the thread is ending and
/// the list has gone, or if a signal handler has interrupted another use of the list.
fn with_armed(call: impl FnOnce(&mut Vec<Armed>)) {
    let _ = ARMED.try_with(|armed| armed.try_borrow_mut().map(|mut armed| call(&mut armed)));
}

/// Runs `call` under the lock of each lane that this thread drives. Returns whether any was true.
fn any_lane(mut call: impl FnMut(&mut Armed, &Driver, &mut Driven) -> bool) -> bool {
    let mut any = false;
    with_armed(|armed| {
        for lane in armed {
            let Some(driver) = lane.driver.upgrade().filter(|driver| driver.is_running()) else {
                continue;
            };
            lane.note_waking(&driver);
            if driver.armer.load(Relaxed) == this_thread() && !driver.has_ended.load(Relaxed) {
                let call = |state: &mut Driven| {
                    driver.spare_next_polls();
                    call(lane, &driver, state)
                };
                any |= driver.locked(call).unwrap_or(false);
            }
        }
    });
    any
}

/// Whether this thread has ever armed a CQ. If it has not, the other functions here do nothing.
#[inline]
pub fn may_have_lanes() -> bool {
    HAS_ARMED.get()
}

/// Sends what is due, and takes in what has come. Returns whether the thread has any lane.
pub fn begin(awaited: Awaited) -> bool {
    any_lane(|_, driver, state| {
        driver.ready.settle();
        state.begin_wait(Some(awaited))
    })
}

fn each_own_driver(mut call: impl FnMut(&Driver)) {
    with_armed(|armed| {
        let drivers = armed.iter().filter_map(|lane| lane.driver.upgrade());
        (drivers.filter(|it| it.is_running() && it.armer.load(Relaxed) == this_thread()))
            .for_each(|it| call(&it));
    });
}

/// Drives this thread's lanes once, as a poll does, for a check for events that does not wait.
pub fn glance() {
    each_own_driver(|driver| _ = driver.poll());
}

/// Offers `report` the unread events that no descriptor shows. For any that it declines, the
/// channel's descriptor is made readable.
pub fn offer_events(mut report: impl FnMut(Interest) -> bool) {
    each_own_driver(|driver| driver.ready.offer(&mut report));
}

/// Drives this thread's lanes once. Returns whether the caller should check if its wait is over, or
/// `None` if it is time to sleep.
pub fn look(awaited: Awaited) -> Option<bool> {
    let mut is_due = false;
    any_lane(|_, _, state| state.spin(Some(awaited)).map(|it| is_due |= it).is_some())
        .then_some(is_due)
}

/// Gives `watch` the descriptors to sleep on. Returns whether there is work, and so no time to sleep.
pub fn fall_asleep(mut watch: impl FnMut(RawFd)) -> bool {
    any_lane(|lane, driver, state| {
        let has_work = state.fall_asleep();
        lane.is_asleep = has_work.is_some();
        if let Some(link) = driver.wakeups.get().filter(|_| lane.is_asleep) {
            driver.sleepers.fetch_add(1, SeqCst);
            link.link().iter().for_each(|fd| watch(fd.as_raw_fd()));
        }
        has_work == Some(true)
    })
}

pub fn wake_up(awaited: Awaited) {
    any_lane(|_, _, state| {
        state.wake_up(Some(awaited));
        true
    });
}
