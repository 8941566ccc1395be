//! The program's epoll sets: which completion channels they hold, and waiting on them.
//!
//! UCX, libfabric, Valkey and most event loops wait for their channels this way.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::{Arc, Weak};

use libc::{epoll_event, sigset_t};
use rxe_rs_os::{Awaited, Interest, Lock};
use rxe_rs_provider::CompletionChannel;
use rxe_rs_provider::plugin::Internal;
use rxe_rs_provider::plugin::waiting;

use super::real::{Opaque, replace};
use super::sleeping::{self, begin, from_millis, readable, step};
use crate::{boundary, descriptors, port_watch};

/// The shim reports a channel itself only if the program asks for no more than these events. Any
/// other kind of interest, such as an edge-triggered one, is left to the kernel.
const PLAIN: c_int =
    libc::EPOLLIN | libc::EPOLLPRI | libc::EPOLLERR | libc::EPOLLHUP | libc::EPOLLRDHUP;

/// An epoll set of the program that holds completion channels. Closing its descriptor drops this.
pub(super) struct EpollSet {
    fd: c_int,
    channels: Lock<BTreeMap<c_int, Weak<CompletionChannel>>>,
}

impl Drop for EpollSet {
    fn drop(&mut self) {
        for channel in self.channels.lock().values().filter_map(Weak::upgrade) {
            let events = channel.events().inside();
            if events.interest().is_some_and(|it| it.set == self.fd) {
                events.set_interest(None);
            }
        }
    }
}

fn note_interest(set: c_int, fd: c_int, event: Option<epoll_event>) -> Option<()> {
    let channel = descriptors::get::<CompletionChannel>(fd)?;
    let is_plain = |events: c_int| events & libc::EPOLLIN != 0 && events & !PLAIN == 0;
    let events = channel.events().inside();
    events.set_interest(None);
    let data = event.filter(|it| is_plain(it.events as c_int))?.u64;
    let known = descriptors::get(set).or_else(|| {
        let channels = Lock::default();
        let new = Arc::new(EpollSet { fd: set, channels });
        descriptors::list(set, None, new.clone()).ok().map(|()| new)
    })?;
    known.channels.lock().insert(fd, Arc::downgrade(&channel));
    events.set_interest(Some(Interest { set, data }));
    Some(())
}

/// Adds the events that this thread has raised to the `found` that the kernel has given.
///
/// # Safety
/// `events` must be null, or have room for `most`.
unsafe fn add_listed(set: c_int, events: *mut epoll_event, most: c_int, mut found: c_int) -> c_int {
    step(|| {
        waiting::offer_events(|interest| {
            let fits = interest.set == set && (0..most).contains(&found) && !events.is_null();
            if fits {
                let event = epoll_event {
                    events: libc::EPOLLIN as u32,
                    u64: interest.data,
                };
                // SAFETY: `events` has room for `most`, and `found` is below that.
                unsafe { events.add(found as usize).write(event) };
                found += 1;
            }
            fits
        });
    });
    found
}

/// Waits on a set while driving this thread's lanes. `real` is libc's wait, given its milliseconds.
///
/// # Safety
/// `events` must be null or have room for `most`, and `mask` must be null or valid.
unsafe fn wait(
    (set, events, most): (c_int, *mut epoll_event, c_int),
    millis: c_int,
    mask: *const sigset_t,
    real: impl Fn(c_int) -> c_int + Copy,
) -> c_int {
    if !begin(Awaited::One(set)) {
        return real(millis);
    }
    // SAFETY: `events` and `mask` are null or valid, as this function requires.
    let (check, mask) = unsafe { (|| add_listed(set, events, most, real(0)), mask.as_ref()) };
    let timeout = from_millis(millis);
    sleeping::wait(&[readable(set)], Awaited::One(set), timeout, mask, check)
}

replace! { real;
    fn epoll_ctl: (set: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int {
        let result = real(set, operation, fd, event);
        if result == 0 && descriptors::is_listed(fd) && !boundary::is_entered() {
            let event = (operation != libc::EPOLL_CTL_DEL).then(|| event.read());
            let _ = boundary::enter(|| Ok(note_interest(set, fd, event)));
            port_watch::note_use(|used| used == fd);
        }
        result
    }
    fn epoll_wait: (set: c_int, events: *mut epoll_event, most: c_int, millis: c_int) -> c_int {
        wait((set, events, most), millis, ptr::null(), |millis| real(set, events, most, millis))
    }
    fn epoll_pwait: (set: c_int, events: *mut epoll_event, most: c_int, millis: c_int, mask: *const sigset_t) -> c_int {
        wait((set, events, most), millis, mask, |millis| real(set, events, most, millis, mask))
    }
    // This wait is left to the kernel, which must first be told of every event.
    fn epoll_pwait2: (set: c_int, events: Opaque, most: c_int, timeout: Opaque, mask: Opaque) -> c_int {
        sleeping::settle();
        real(set, events, most, timeout, mask)
    }
}
