//! Threads in another program's process: its cancellations and its signals.

use std::ffi::c_int;
use std::thread::{self, JoinHandle};
use std::{io, mem, ptr};

/// Holds off `pthread_cancel`, which would unwind through Rust at the next libc call.
pub struct Uncancellable(c_int);

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old_state: *mut c_int) -> c_int;
}

impl Uncancellable {
    const DISABLE: c_int = 1;

    pub fn begin() -> Self {
        let mut before = 0;
        // SAFETY: `before` is valid to write.
        unsafe { pthread_setcancelstate(Self::DISABLE, &mut before) };
        Self(before)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        // SAFETY: the state is one that the call gave us, and `self.0` is valid to write.
        unsafe { pthread_setcancelstate(self.0, &mut self.0) };
    }
}

/// Starts a thread that takes none of the program's signals, and runs promptly when woken.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // SAFETY: both sets are valid, and the caller's mask is put back.
    unsafe {
        let (mut blocked, mut before) = mem::zeroed();
        libc::sigfillset(&mut blocked);
        libc::sigdelset(&mut blocked, libc::SIGSEGV);
        libc::sigdelset(&mut blocked, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut before);
        let thread = thread::Builder::new().name("rxe-rs".into()).spawn(|| {
            shorten_time_slice();
            work();
        });
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        thread
    }
}

/// From Linux 6.12, a thread with a shorter slice preempts one that spins on its core.
fn shorten_time_slice() {
    const SLICE_NANOS: u64 = 100_000;
    // SAFETY: both calls get a `sched_attr` and its true size.
    unsafe {
        let mut attr: libc::sched_attr = mem::zeroed();
        let size = size_of::<libc::sched_attr>();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) == 0 {
            attr.sched_runtime = SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
        }
    }
}
