//! The descriptors that we have given to the program, and what stands behind each.

#![allow(unsafe_code)]

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rxe_rs_os::Lock;
use rxe_rs_provider::CompletionChannel;

use crate::boundary::{Errno, Result};
use crate::fork;

const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;

pub type Object = Arc<dyn Any + Send + Sync>;

#[derive(Clone)]
pub struct Entry {
    pub object: Object,
    /// The object's own descriptor for its events, of which the program's is a duplicate.
    pub semaphore: Option<RawFd>,
    identity: Identity,
}

/// Tells our file from another that got its number after the program closed it behind our back,
/// as `close_range` and `dup2` do.
///
/// All eventfds have one inode, so we also mark each file with a signal for `O_ASYNC`. That is
/// kept with the open file, and does nothing while `O_ASYNC` is off.
#[derive(Clone, Copy, PartialEq)]
struct Identity {
    inode: (u64, u64),
    mark: c_int,
}

/// There are 64 signals.
fn mark_for(fd: RawFd) -> c_int {
    1 + fd % 64
}

/// The caller has the descriptor open.
pub fn mark(fd: RawFd) {
    // SAFETY: neither call touches memory of ours.
    unsafe {
        // A socket has an inode of its own, and the program may want its signals.
        if rustix::net::sockopt::socket_type(BorrowedFd::borrow_raw(fd)).is_err() {
            libc::fcntl(fd, F_SETSIG, mark_for(fd));
        }
    }
}

/// Whether the number still stands for the file that was marked under it.
#[inline]
pub fn has_mark(fd: RawFd) -> bool {
    // SAFETY: it only fails on a closed number.
    unsafe { libc::fcntl(fd, F_GETSIG) == mark_for(fd) }
}

impl Identity {
    fn of(fd: RawFd) -> Option<Self> {
        // SAFETY: both calls only fail on a closed number, and no caller passes -1.
        unsafe {
            let status = rustix::fs::fstat(BorrowedFd::borrow_raw(fd)).ok()?;
            Some(Self {
                inode: (status.st_dev, status.st_ino),
                mark: libc::fcntl(fd, F_GETSIG),
            })
        }
    }
}

/// One bit for each number in the table, so that other descriptors cost no lock.
static LISTED: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; _];
static TABLE: Lock<BTreeMap<RawFd, Entry>> = Lock::new(BTreeMap::new());

fn bit(fd: RawFd) -> Option<(&'static AtomicU64, u64)> {
    Some((LISTED.get(usize::try_from(fd).ok()? / 64)?, 1 << (fd % 64)))
}

#[inline]
pub fn is_listed(fd: RawFd) -> bool {
    bit(fd).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0)
}

/// Gives the program a duplicate of `semaphore`, so that closing it cannot harm the object's own.
pub fn share(semaphore: BorrowedFd, object: Object) -> Result<OwnedFd> {
    let fd = semaphore.try_clone_to_owned()?;
    list(fd.as_raw_fd(), Some(semaphore.as_raw_fd()), object).map(|()| fd)
}

pub fn list(fd: RawFd, semaphore: Option<RawFd>, object: Object) -> Result<()> {
    let (word, bit) = bit(fd).ok_or(Errno::new(libc::EMFILE))?;
    mark(fd);
    let entry = Entry {
        object,
        semaphore,
        identity: Identity::of(fd).ok_or(Errno::new(libc::EBADF))?,
    };
    let stale = TABLE.with(|table| {
        word.fetch_or(bit, Relaxed);
        table.insert(fd, entry)
    });
    stale.into_iter().for_each(discard);
    Ok(())
}

pub fn entry(fd: RawFd) -> Option<Entry> {
    let entry = TABLE.with(|table| table.get(&fd).cloned())?;
    // The mark alone vouches for a completion channel, which spares each event a system call.
    let is_ours = match entry.object.is::<CompletionChannel>() {
        true => has_mark(fd),
        false => Identity::of(fd) == Some(entry.identity),
    };
    if is_ours {
        return Some(entry);
    }
    drop(entry);
    forget(fd);
    None
}

/// The completion channel that `fd` was made for. [`has_mark`] tells whether it still is.
#[inline]
pub fn listed_channel(fd: RawFd) -> Option<Arc<CompletionChannel>> {
    TABLE.with(|table| table.get(&fd)?.object.clone().downcast().ok())
}

/// Runs `take` if `fd` is a completion channel that has events.
#[inline]
pub fn with_ready_channel<R>(
    fd: RawFd,
    take: impl FnOnce(&CompletionChannel) -> Option<R>,
) -> Option<R> {
    let channel = listed_channel(fd)?;
    (channel.events().unread() != 0 && has_mark(fd)).then(|| take(&channel))?
}

pub fn all<T: Any + Send + Sync>() -> Vec<Arc<T>> {
    let of_type = |entry: &Entry| entry.object.clone().downcast().ok();
    TABLE.with(|table| table.values().filter_map(of_type).collect())
}

/// The object behind `fd`, if it has this type.
pub fn get<T: Any + Send + Sync>(fd: RawFd) -> Option<Arc<T>> {
    entry(fd)?.object.downcast().ok()
}

pub fn forget(fd: RawFd) {
    if let Some((word, bit)) = bit(fd).filter(|_| !fork::is_vfork_child()) {
        let entry = TABLE.with(|table| {
            word.fetch_and(!bit, Relaxed);
            table.remove(&fd)
        });
        entry.into_iter().for_each(discard);
    }
}

/// Dropping the object closes its own descriptor. If the program has closed that too, the number
/// may by now be one of its files, and so the object is leaked.
fn discard(entry: Entry) {
    let is_lost = |own| Identity::of(own) != Some(entry.identity);
    if entry.semaphore.is_some_and(is_lost) {
        mem::forget(entry);
    }
}
