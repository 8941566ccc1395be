//! The descriptors that we have given to the program, and what stands behind each.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use rxe_rs_provider::{CompletionChannel, Context};

use super::{interpose, ucma, umad};
use crate::boundary::{Errno, Result};
use crate::lock;

#[derive(Clone)]
pub enum Descriptor {
    Commands,
    AsyncEvents(Context),
    CompletionEvents(Arc<CompletionChannel>),
    Cm(Arc<ucma::Channel>),
    Mad(Arc<umad::Port>),
}

impl Descriptor {
    /// Our own descriptor for the events, which is open as long as `self` lives.
    pub fn semaphore(&self) -> Option<RawFd> {
        match self {
            Self::Commands => None,
            Self::AsyncEvents(context) => Some(context.async_events().as_fd().as_raw_fd()),
            Self::CompletionEvents(channel) => Some(channel.events().as_fd().as_raw_fd()),
            Self::Mad(port) => Some(port.rust.deliveries().as_fd().as_raw_fd()),
            Self::Cm(channel) => Some(channel.0.events().as_fd().as_raw_fd()),
        }
    }
}

/// The device and inode, which show most reuses of a number that was closed behind our back.
pub type Identity = (u64, u64);
type Table = BTreeMap<RawFd, (Identity, Descriptor)>;

/// One bit for each number in the table, so that other descriptors cost no lock.
static LISTED: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; _];
static TABLE: Mutex<Table> = Mutex::new(BTreeMap::new());
/// A child of `vfork` shares the table, but closes only its own descriptors.
static OWNER: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static HELD_OVER_FORK: Cell<Option<MutexGuard<'static, Table>>> = const { Cell::new(None) };
}

fn bit(fd: RawFd) -> Option<(&'static AtomicU64, u64)> {
    Some((LISTED.get(usize::try_from(fd).ok()? / 64)?, 1 << (fd % 64)))
}

#[inline]
pub fn is_listed(fd: RawFd) -> bool {
    bit(fd).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0)
}

/// Gives the program a descriptor of its own, so that closing it cannot harm ours.
pub fn share(fd: BorrowedFd, descriptor: Descriptor) -> Result<OwnedFd> {
    list(fd.try_clone_to_owned()?, descriptor)
}

pub fn list(fd: OwnedFd, descriptor: Descriptor) -> Result<OwnedFd> {
    let number = fd.as_raw_fd();
    let (word, bit) = bit(number).ok_or(Errno::new(libc::EMFILE))?;
    let identity = interpose::identity(number).ok_or(Errno::new(libc::EBADF))?;
    if OWNER.swap(std::process::id(), Relaxed) == 0 {
        interpose::watch_forks(before_fork, in_parent, in_child);
    }
    let stale = lock(&TABLE).insert(number, (identity, descriptor));
    drop(stale);
    word.fetch_or(bit, Relaxed);
    Ok(fd)
}

pub fn get(fd: RawFd) -> Option<Descriptor> {
    let (identity, descriptor) = lock(&TABLE).get(&fd)?.clone();
    if interpose::identity(fd) == Some(identity) {
        return Some(descriptor);
    }
    forget(fd);
    None
}

pub fn forget(fd: RawFd) {
    if let Some((word, bit)) = bit(fd).filter(|_| OWNER.load(Relaxed) == std::process::id()) {
        word.fetch_and(!bit, Relaxed);
        // Dropping it closes descriptors, so the lock is let go first.
        let entry = lock(&TABLE).remove(&fd);
        drop(entry);
    }
}

extern "C" fn before_fork() {
    HELD_OVER_FORK.set(Some(lock(&TABLE)));
}

extern "C" fn in_parent() {
    HELD_OVER_FORK.take();
}

extern "C" fn in_child() {
    OWNER.store(std::process::id(), Relaxed);
    HELD_OVER_FORK.take();
}
