//! The program's epoll sets: which completion channels they hold, and waiting on them.

use std::ffi::c_int;
use std::ptr;

use libc::{epoll_event, sigset_t};
use rxe_rs_os::Interest;
use rxe_rs_provider::{CompletionChannel, waiting};

use super::real::real;
use super::sleeping::{self, begin, from_millis, readable, step};
use crate::{boundary, descriptors};

/// The kernel alone reports a channel that is watched in any other way, such as for edges.
const PLAIN: c_int =
    libc::EPOLLIN | libc::EPOLLPRI | libc::EPOLLERR | libc::EPOLLHUP | libc::EPOLLRDHUP;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn epoll_ctl(
    set: c_int,
    operation: c_int,
    fd: c_int,
    event: *mut epoll_event,
) -> c_int {
    // SAFETY: the arguments are the caller's, and success shows that an event that is needed is valid.
    unsafe {
        let result = real!(epoll_ctl: fn(c_int, c_int, c_int, *mut epoll_event) -> c_int)(
            set, operation, fd, event,
        );
        if result == 0 && descriptors::is_listed(fd) && !boundary::is_entered() {
            let event = (operation != libc::EPOLL_CTL_DEL).then(|| event.read());
            let _ = boundary::enter(|| Ok(note_interest(set, fd, event)));
        }
        result
    }
}

fn note_interest(set: c_int, fd: c_int, event: Option<epoll_event>) -> Option<()> {
    let channel = descriptors::listed_channel(fd)?;
    let is_plain = |events: c_int| events & libc::EPOLLIN != 0 && events & !PLAIN == 0;
    let interest = event.filter(|it| is_plain(it.events as c_int) && descriptors::has_mark(fd));
    let interest = interest.map(|event| Interest {
        set,
        data: event.u64,
    });
    if interest.is_some() && !descriptors::has_mark(set) {
        // What we know under this number is of a set that has been closed.
        forget_set(set);
        descriptors::mark(set);
    }
    channel.events().set_interest(interest);
    Some(())
}

fn forget_set(set: c_int) {
    for channel in descriptors::all::<CompletionChannel>() {
        if (channel.events().interest()).is_some_and(|interest| interest.set == set) {
            channel.events().set_interest(None);
        }
    }
}

/// Adds the events that this thread has raised to the `found` that the kernel has given.
///
/// # Safety
/// `events` must be null, or have room for `most`.
unsafe fn add_listed(set: c_int, events: *mut epoll_event, most: c_int, mut found: c_int) -> c_int {
    let mut is_same_set = None;
    step(|| {
        waiting::offer_events(|interest| {
            let fits = interest.set == set && (0..most).contains(&found) && !events.is_null();
            let is_added = fits && *is_same_set.get_or_insert_with(|| descriptors::has_mark(set));
            if is_added {
                let event = epoll_event {
                    events: libc::EPOLLIN as u32,
                    u64: interest.data,
                };
                // SAFETY: the caller's, as `found` is below `most`.
                unsafe { events.add(found as usize).write(event) };
                found += 1;
            }
            is_added
        });
    });
    found
}

/// `real` waits for so many milliseconds.
///
/// # Safety
/// The arguments must be those of the program's call.
unsafe fn wait(
    (set, events, most): (c_int, *mut epoll_event, c_int),
    millis: c_int,
    mask: *const sigset_t,
    real: impl Fn(c_int) -> c_int + Copy,
) -> c_int {
    if !begin(Some(set)) {
        return real(millis);
    }
    // SAFETY: the caller's.
    unsafe {
        let check = || add_listed(set, events, most, real(0));
        sleeping::wait(
            &[readable(set)],
            Some(set),
            from_millis(millis),
            mask,
            check,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn epoll_wait(
    set: c_int,
    events: *mut epoll_event,
    most: c_int,
    millis: c_int,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let real = real!(epoll_wait: fn(c_int, *mut epoll_event, c_int, c_int) -> c_int);
        wait((set, events, most), millis, ptr::null(), |millis| {
            real(set, events, most, millis)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn epoll_pwait(
    set: c_int,
    events: *mut epoll_event,
    most: c_int,
    millis: c_int,
    mask: *const sigset_t,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let real =
            real!(epoll_pwait: fn(c_int, *mut epoll_event, c_int, c_int, *const sigset_t) -> c_int);
        wait((set, events, most), millis, mask, |millis| {
            real(set, events, most, millis, mask)
        })
    }
}
