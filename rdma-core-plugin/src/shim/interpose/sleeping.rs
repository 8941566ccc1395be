//! The replaced functions in which a thread sleeps, and the wait that drives its lanes meanwhile.
//!
//! rsockets, libfabric and event loops wait for a completion channel in `poll`, `ppoll` or `select`.

use std::ffi::{c_int, c_short};
use std::time::{Duration, Instant};
use std::{mem, ptr, slice};

use libc::{nfds_t, pollfd, sigset_t, timespec};
use rxe_rs_os::{Awaited, Interest};
use rxe_rs_provider::plugin::waiting;

use super::interruptions::{MOST_POLLED, Waiter};
use super::real::{Opaque, real, replace};
use super::signals::pthread_sigmask;
use crate::boundary::{self, Errno};
use crate::{descriptors, port_watch};

/// Runs a step of [`waiting`], and leaves errno as it was.
pub fn step<T: Default>(call: impl FnOnce() -> T) -> T {
    let contained = || boundary::contain(|| Ok(call())).unwrap_or_default();
    boundary::keeping_errno(|| Waiter::own().drive(contained))
}

/// Returns whether this thread has lanes to drive, and has now done so once.
#[inline]
pub fn begin(awaited: Awaited) -> bool {
    waiting::may_have_lanes() && !boundary::is_entered() && {
        Waiter::own().begin();
        step(|| waiting::begin(awaited))
    }
}

/// Makes the descriptors show the events that an earlier wait has reported.
#[inline]
pub fn settle() {
    if waiting::may_have_lanes() && !boundary::is_entered() {
        step(|| waiting::offer_events(|_| false));
    }
}

pub fn glance() {
    if waiting::may_have_lanes() && !boundary::is_entered() {
        step(waiting::glance);
    }
}

pub fn readable(fd: c_int) -> pollfd {
    pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    }
}

/// After [`begin`], waits until `check` gives anything but 0, and asks it again whenever one of the
/// program's descriptors in `own` is ready. Gives 0 after the timeout, and -1 with EINTR after a
/// signal handler.
pub fn wait(
    own: &[pollfd],
    awaited: Awaited,
    timeout: Option<Duration>,
    mask: Option<&sigset_t>,
    check: impl Fn() -> c_int + Copy,
) -> c_int {
    let found = check();
    if found != 0 || timeout == Some(Duration::ZERO) {
        return found;
    }
    let end = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    // SAFETY: zeroes are a valid set, and each pointer is a reference or null.
    unsafe {
        let mut usual = mem::zeroed();
        let has_mask =
            mask.is_some_and(|it| pthread_sigmask(libc::SIG_SETMASK, it, &mut usual) == 0);
        let found = drive_until(own, awaited, end, check);
        if has_mask {
            pthread_sigmask(libc::SIG_SETMASK, &usual, ptr::null_mut());
        }
        found
    }
}

fn drive_until(
    own: &[pollfd],
    awaited: Awaited,
    end: Option<Instant>,
    check: impl Fn() -> c_int,
) -> c_int {
    let left = || end.map(|end| end.saturating_duration_since(Instant::now()));
    while !Waiter::own().has_handled() {
        let has_spun = match step(|| waiting::look(awaited)) {
            Some(false) => continue,
            Some(true) => true,
            None if sleep_once(own, awaited, left()) < 0 => {
                settle();
                return -1;
            }
            None => false,
        };
        match check() {
            0 if left() == Some(Duration::ZERO) => return 0,
            0 if has_spun => rustix::thread::sched_yield(),
            0 => {}
            found => return found,
        }
    }
    settle();
    Errno::new(libc::EINTR).set();
    -1
}

fn sleep_once(own: &[pollfd], awaited: Awaited, timeout: Option<Duration>) -> c_int {
    let (all, mut len) = (&Waiter::own().polled, 1);
    let mut add = |fd| {
        all[len].set(fd);
        len += 1;
    };
    own.iter().copied().for_each(&mut add);
    let has_work = step(|| waiting::fall_asleep(|fd| add(readable(fd))));
    let timeout = (has_work.then_some(Duration::ZERO).or(timeout)).map(|time| timespec {
        tv_sec: time.as_secs() as _,
        tv_nsec: time.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    let entries = all.as_ptr().cast_mut().cast();
    // SAFETY: `len` entries are set, and cells may be written through a shared reference.
    let result = unsafe { real_ppoll()(entries, len as nfds_t, timeout, ptr::null()) };
    step(|| waiting::wake_up(awaited));
    result
}

fn real_ppoll()
-> unsafe extern "C-unwind" fn(*mut pollfd, nfds_t, *const timespec, *const sigset_t) -> c_int {
    // SAFETY: that is the signature of `ppoll`.
    unsafe { real!(ppoll: fn(*mut pollfd, nfds_t, *const timespec, *const sigset_t) -> c_int) }
}

pub fn from_millis(millis: c_int) -> Option<Duration> {
    Some(Duration::from_millis(millis.try_into().ok()?))
}

const READABLE: c_short = libc::POLLIN | libc::POLLRDNORM;

fn asks_for(entry: &pollfd, channel: Interest) -> bool {
    entry.fd == channel.set && entry.events & READABLE != 0
}

/// Polls without waiting, by `ask_kernel`, and adds the events that this thread has raised.
fn poll_now(entries: &mut [pollfd], ask_kernel: impl Fn(&mut [pollfd]) -> c_int) -> c_int {
    // An entry may be an epoll set or a duplicate, through which only the kernel can see an event.
    step(|| waiting::offer_events(|channel| entries.iter().any(|it| asks_for(it, channel))));
    let mut found = ask_kernel(entries);
    let mark = |channel| {
        let has_worked = found >= 0;
        for entry in (entries.iter_mut()).filter(|it| has_worked && asks_for(it, channel)) {
            found += c_int::from(entry.revents == 0);
            entry.revents |= entry.events & READABLE;
        }
        has_worked
    };
    step(|| waiting::offer_events(mark));
    found
}

/// Gives the result of the poll, or `None` to leave it to libc. A poll is ours if it has a
/// descriptor of ours, and this thread has lanes to drive.
unsafe fn poll_and_drive(
    fds: *mut pollfd,
    len: nfds_t,
    timeout: Option<Duration>,
    mask: *const sigset_t,
) -> Option<c_int> {
    settle();
    // SAFETY: the array of a `poll` has `len` entries, and is read only if it is not null.
    let number_at = |place| unsafe { (*fds.add(place)).fd };
    port_watch::note_use(|fd| !fds.is_null() && (0..len as usize).any(|at| number_at(at) == fd));
    if !waiting::may_have_lanes() || fds.is_null() || len as usize > MOST_POLLED {
        return None;
    }
    // SAFETY: the array has `len` entries, which are this call's to write, and `given` is copied before
    // they are written. The mask of a `ppoll` is null or valid.
    unsafe {
        let given = slice::from_raw_parts(fds, len as usize);
        if !given.iter().any(|it| descriptors::is_listed(it.fd)) || !begin(Awaited::Array) {
            return None;
        }
        let (mut own, at_once) = ([readable(-1); MOST_POLLED], mem::zeroed());
        let own = &mut own[..given.len()];
        own.copy_from_slice(given);
        Some(wait(own, Awaited::Array, timeout, mask.as_ref(), || {
            let entries = slice::from_raw_parts_mut(fds, len as usize);
            poll_now(entries, |it| {
                real_ppoll()(it.as_mut_ptr(), len, &at_once, mask)
            })
        }))
    }
}

/// Gives `None` for a time that the kernel would refuse.
fn from_timespec(time: &timespec) -> Option<Duration> {
    let nanos = u32::try_from(time.tv_nsec).ok();
    let nanos = nanos.filter(|&nanos| nanos < 1_000_000_000)?;
    Some(Duration::new(time.tv_sec.try_into().ok()?, nanos))
}

/// A `select` is left to the kernel, which must first be told of every event.
unsafe fn before_selecting(count: c_int, read: *mut u64) {
    settle();
    // SAFETY: an `fd_set` is an array of words, with a bit for each number below `count`.
    let has_bit = |fd: c_int| unsafe { read.add(fd as usize / 64).read() } & 1 << (fd % 64) != 0;
    port_watch::note_use(|fd| !read.is_null() && fd < count && has_bit(fd));
}

replace! { real;
    fn poll: (fds: *mut pollfd, len: nfds_t, millis: c_int) -> c_int {
        poll_and_drive(fds, len, from_millis(millis), ptr::null()).unwrap_or_else(|| real(fds, len, millis))
    }
    fn __poll_chk: (fds: *mut pollfd, len: nfds_t, millis: c_int, room: usize) -> c_int {
        match len as usize <= room / size_of::<pollfd>() {
            true => poll(fds, len, millis),
            // libc reports the overflow and aborts.
            false => real(fds, len, millis, room),
        }
    }
    fn ppoll: (fds: *mut pollfd, len: nfds_t, timeout: *const timespec, mask: *const sigset_t) -> c_int {
        let driven = match timeout.as_ref().map(from_timespec) {
            Some(None) => None,
            time => poll_and_drive(fds, len, time.flatten(), mask),
        };
        driven.unwrap_or_else(|| real(fds, len, timeout, mask))
    }
    fn select: (count: c_int, read: *mut u64, write: Opaque, except: Opaque, timeout: Opaque) -> c_int {
        before_selecting(count, read);
        real(count, read, write, except, timeout)
    }
    fn pselect: (count: c_int, read: *mut u64, write: Opaque, except: Opaque, timeout: Opaque, mask: Opaque) -> c_int {
        before_selecting(count, read);
        real(count, read, write, except, timeout, mask)
    }
}
