//! The scheduler's slice for a thread that must run as soon as it wakes.

#![allow(unsafe_code)]

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;

/// From Linux 6.12, a thread with a shorter slice preempts one that spins on its core. This is the
/// shortest, and rxe-rs gives it to its own threads.
const NANOSECONDS: u64 = 100_000;

/// Leaves the rest of the calling thread's policy as it is.
pub fn shorten() -> Result<()> {
    // SAFETY: zeroes are a valid `sched_attr`, which holds only integers.
    let mut policy: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&policy);
    // SAFETY: the call writes at most `size` bytes.
    let got = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut policy, size, 0) };
    Errno::result(got).context("cannot read a thread's scheduling policy")?;
    policy.sched_runtime = NANOSECONDS;
    // SAFETY: the call only reads the `sched_attr`, which now holds its own size.
    let set = unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const policy, 0) };
    Errno::result(set).context("cannot shorten a thread's slice")?;
    Ok(())
}
