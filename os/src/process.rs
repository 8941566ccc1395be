//! Other processes of this host, and how they name our threads.

use std::cell::Cell;

use crate::fork::generation;
use crate::thread::Uncancellable;

/// This thread's number in the kernel.
#[inline]
pub fn thread_id() -> u32 {
    thread_local! {
        /// With its fork generation.
        static KNOWN: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
    }
    if KNOWN.get().0 != generation() {
        let id = rustix::thread::gettid().as_raw_nonzero().get();
        KNOWN.set((generation(), id as u32));
    }
    KNOWN.get().1
}

/// Two processes with the same one mean the same by a process's number.
pub fn pid_namespace() -> Option<u64> {
    Some(rustix::fs::stat("/proc/self/ns/pid").ok()?.st_ino)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadState {
    /// It has or wants a core, or waits for a page.
    Active,
    /// By a signal or a debugger.
    Stopped,
    AsleepOrGone,
}

impl ThreadState {
    pub fn of(thread: u32) -> Self {
        let _closes_a_file = Uncancellable::begin();
        let line = std::fs::read(format!("/proc/{thread}/stat")).unwrap_or_default();
        // The state follows the thread's name, which may hold any byte.
        match line.rsplit(|&byte| byte == b')').next() {
            Some([b' ', b'R' | b'D', ..]) => Self::Active,
            Some([b' ', b'T' | b't', ..]) => Self::Stopped,
            _ => Self::AsleepOrGone,
        }
    }
}
