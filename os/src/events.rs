//! Events that a program waits for on a descriptor.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::ReadWriteFlags;

use crate::lock::Lock;

/// A queue whose descriptor is readable while it holds events. It is a semaphore eventfd, so
/// poll, epoll, `O_NONBLOCK`, signals and cancellation all behave as on a kernel channel.
#[derive(Debug)]
pub struct EventQueue<T> {
    events: Lock<VecDeque<T>>,
    /// Their number, for those who need no lock.
    unread: AtomicUsize,
    semaphore: OwnedFd,
}

impl<T> EventQueue<T> {
    #[doc(hidden)]
    pub fn new() -> io::Result<Self> {
        let semaphore = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?;
        Ok(Self {
            events: Lock::default(),
            unread: 0.into(),
            semaphore,
        })
    }

    #[doc(hidden)]
    pub fn push(&self, event: T) {
        self.change(|events| events.push_back(event));
        self.add_count();
    }

    /// Undoes a claim.
    #[doc(hidden)]
    pub fn put_back(&self, event: T) {
        self.change(|events| events.push_front(event));
        self.add_count();
    }

    fn add_count(&self) {
        // Only a count near 2⁶⁴ fails.
        let _ = rustix::io::write(&self.semaphore, &1u64.to_ne_bytes());
    }

    #[doc(hidden)]
    pub fn unread(&self) -> usize {
        self.unread.load(Relaxed)
    }

    #[inline]
    fn change<R>(&self, change: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
        let mut events = self.events.lock();
        let result = change(&mut events);
        self.unread.store(events.len(), Relaxed);
        result
    }

    /// Takes one count from the descriptor, if it has any.
    #[doc(hidden)]
    pub fn try_count(&self) -> bool {
        let mut count = [0; 8];
        let buffers = &mut [IoSliceMut::new(&mut count)];
        rustix::io::preadv2(&self.semaphore, buffers, u64::MAX, ReadWriteFlags::NOWAIT).is_ok()
    }

    /// Whether there are events, and all are of this sort.
    #[doc(hidden)]
    pub fn holds_only(&self, is_of_sort: impl FnMut(&T) -> bool) -> bool {
        let events = self.events.lock();
        !events.is_empty() && events.iter().all(is_of_sort)
    }

    /// Takes back the events of an object that is going away.
    #[doc(hidden)]
    pub fn withdraw(&self, mut unwanted: impl FnMut(&T) -> bool) -> VecDeque<T> {
        let mut events = self.events.lock();
        let Some(first) = events.iter().position(&mut unwanted) else {
            return VecDeque::new();
        };
        let (withdrawn, kept): (VecDeque<_>, VecDeque<_>) =
            events.drain(first..).partition(unwanted);
        events.extend(kept);
        self.unread.store(events.len(), Relaxed);
        for _ in &withdrawn {
            // If a waiter has just taken the count, it finds no event and waits again.
            self.try_count();
        }
        withdrawn
    }

    /// Blocks for the next event, unless the descriptor has `O_NONBLOCK`.
    pub fn wait(&self) -> io::Result<T> {
        loop {
            rustix::io::read(&self.semaphore, &mut [0; 8])?;
            if let Some(event) = self.claim(|event| event) {
                return Ok(event);
            }
        }
    }

    /// For a caller that has read the descriptor itself. The event's object lives during `take`.
    #[doc(hidden)]
    pub fn claim<R>(&self, take: impl FnOnce(T) -> R) -> Option<R> {
        self.change(|events| events.pop_front().map(take))
    }
}

impl<T> AsFd for EventQueue<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.semaphore.as_fd()
    }
}
