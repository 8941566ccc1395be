//! Other processes of this host, and how they name our threads.

use std::cell::Cell;
use std::fs;
use std::path::Path;

use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::fork::generation;
use crate::thread::Uncancellable;

/// This thread's number in the kernel.
#[inline]
pub fn thread_id() -> u32 {
    thread_local! {
        /// The ID is cached with its fork generation, since a forked child has another ID.
        static KNOWN: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
    }
    if KNOWN.get().0 != generation() {
        let id = rustix::thread::gettid().as_raw_nonzero().get();
        KNOWN.set((generation(), id as u32));
    }
    KNOWN.get().1
}

/// Identifies our PID namespace. A process ID means the same only to processes that share one.
pub fn pid_namespace() -> Option<u64> {
    Some(rustix::fs::stat("/proc/self/ns/pid").ok()?.st_ino)
}

/// Whether a signal or a debugger has stopped the thread.
pub fn is_stopped(thread: u32) -> bool {
    let _closes_a_file = Uncancellable::begin();
    Stat::from_file(format!("/proc/{thread}/stat"))
        .is_ok_and(|stat| matches!(stat.state, 'T' | 't'))
}

fn is_gone(thread: u32) -> bool {
    Pid::from_raw(thread as i32).is_some_and(|it| test_kill_process(it) == Err(Errno::SRCH))
}

/// Whether another process's thread is known not to be inside any of these system calls. An
/// unreadable `/proc` proves nothing, nor does sleep, as a call may sleep while it waits for a page.
pub fn is_outside_calls(thread: u32, calls: &[libc::c_long]) -> bool {
    let _closes_a_file = Uncancellable::begin();
    // The numbers of another PID namespace's `/proc` name other threads.
    let is_our_proc = fs::read_link("/proc/self")
        .is_ok_and(|it| it == Path::new(&std::process::id().to_string()));
    let waits_elsewhere = || {
        let call = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap_or_default();
        let number = call
            .split(' ')
            .next()
            .and_then(|number| number.parse().ok());
        // A thread that waits for a page outside any call shows -1 and no arguments, which is a line
        // that procfs-core's `Syscall` rejects.
        number.is_some_and(|number| !calls.contains(&number))
    };
    is_gone(thread) || is_our_proc && (is_stopped(thread) || waits_elsewhere())
}

/// Whether another process's thread is known to be off its core, or to have ended. A thread shows as
/// stopped a moment before it leaves its core, and never leaves if it is continued in that moment.
pub fn has_left_core(thread: u32) -> bool {
    let _closes_a_file = Uncancellable::begin();
    let read = |name| fs::read_to_string(format!("/proc/{thread}/{name}"));
    // Yama hides `syscall` from all but a process's ancestors.
    let has_left = (read("syscall").map(|call| !call.starts_with("running")))
        .or_else(|_| read("wchan").map(|place| place != "0"));
    has_left.unwrap_or_else(|_| is_gone(thread))
}

/// Whether [`has_left_core`] can tell on this machine, which under gVisor it cannot.
pub fn shows_waiting_threads() -> bool {
    Path::new("/proc/thread-self/wchan").exists()
}
