//! Keeps our descriptors out of the program's forked children.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, Once};

use crate::lock;

static FORKS: AtomicU32 = AtomicU32::new(1);
static PRIVATE_FDS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    static HELD_OVER_FORK: Cell<Option<MutexGuard<'static, Vec<RawFd>>>> = const { Cell::new(None) };
}

/// Never 0, and different in a forked child once a [`Private`] has been made.
pub(crate) fn generation() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

/// A descriptor that a forked child does not keep, since it would hold our share of the port.
/// The child must not use or drop it.
#[derive(Debug)]
pub(crate) struct Private<T: AsRawFd>(T);

impl<T: AsRawFd> Private<T> {
    pub fn new(owner: T) -> Self {
        static WATCH_FORKS: Once = Once::new();
        // SAFETY: the handlers are functions of this library, which stays loaded.
        WATCH_FORKS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        lock(&PRIVATE_FDS).push(owner.as_raw_fd());
        Self(owner)
    }
}

impl<T: AsRawFd> Drop for Private<T> {
    fn drop(&mut self) {
        lock(&PRIVATE_FDS).retain(|&fd| fd != self.0.as_raw_fd());
    }
}

impl<T: AsRawFd> Deref for Private<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd> DerefMut for Private<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

extern "C" fn before_fork() {
    HELD_OVER_FORK.set(Some(lock(&PRIVATE_FDS)));
}

extern "C" fn in_parent() {
    HELD_OVER_FORK.take();
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    for fd in HELD_OVER_FORK
        .take()
        .iter_mut()
        .flat_map(|fds| fds.drain(..))
    {
        // SAFETY: its owner is inside an engine, which the child can no longer lock or drop.
        unsafe { rustix::io::close(fd) };
    }
}
