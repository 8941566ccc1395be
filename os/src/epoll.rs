//! Asks an epoll instance what is ready.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

/// The tokens of up to `N` ready descriptors, with no wait.
///
/// libc's call is a cancellation point. rustix's leaves its last argument unset, which valgrind reports.
pub fn ready_tokens<const N: usize>(epoll: impl AsFd) -> impl Iterator<Item = u64> {
    let mut events = [libc::epoll_event { events: 0, u64: 0 }; N];
    let (fd, none) = (epoll.as_fd().as_raw_fd(), 0usize);
    // SAFETY: `events` has room for `N`, and there is no timeout or signal mask.
    let count = unsafe {
        libc::syscall(
            libc::SYS_epoll_pwait,
            fd,
            events.as_mut_ptr(),
            N,
            none,
            none,
            none,
        )
    };
    events
        .into_iter()
        .take(count.max(0) as usize)
        .map(|event| event.u64)
}
