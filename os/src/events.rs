//! Events that a program waits for on a descriptor.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::ReadWriteFlags;

use crate::lock::Lock;

/// An epoll set that holds a queue's descriptor, and what it reports for that.
#[derive(Clone, Copy, Debug)]
pub struct Interest {
    pub set: RawFd,
    pub data: u64,
}

/// A queue whose descriptor is readable while it holds events. It is a semaphore eventfd, so
/// poll, epoll, `O_NONBLOCK`, signals and cancellation all behave as on a kernel channel.
#[derive(Debug)]
pub struct EventQueue<T> {
    events: Lock<VecDeque<T>>,
    /// Their number, for those who need no lock.
    unread: AtomicUsize,
    semaphore: OwnedFd,
    /// The only event's count is here and not in the descriptor, while a `ReadyList` has it.
    has_uncounted: AtomicBool,
    interest: Lock<Option<Interest>>,
}

impl<T> EventQueue<T> {
    #[doc(hidden)]
    pub fn new() -> io::Result<Self> {
        let semaphore = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?;
        Ok(Self {
            events: Lock::default(),
            unread: 0.into(),
            semaphore,
            has_uncounted: false.into(),
            interest: Lock::default(),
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

    /// Returns whether the descriptor does not show it, which is so only if it is the sole event.
    pub(crate) fn push_uncounted(&self, event: T) -> bool {
        let is_sole = self.change(|events| {
            events.push_back(event);
            events.len() == 1 && !self.has_uncounted.swap(true, Relaxed)
        });
        if !is_sole {
            self.add_count();
        }
        is_sole
    }

    pub(crate) fn has_uncounted(&self) -> bool {
        self.has_uncounted.load(Relaxed)
    }

    /// As [`Self::try_count`], for the count that the descriptor does not show.
    #[doc(hidden)]
    pub fn take_uncounted(&self) -> bool {
        self.has_uncounted() && self.has_uncounted.swap(false, Relaxed)
    }

    /// After this the descriptor shows every event.
    pub(crate) fn settle(&self) {
        if self.take_uncounted() {
            self.write_count(1);
        }
    }

    fn add_count(&self) {
        self.write_count(1 + u64::from(self.take_uncounted()));
    }

    fn write_count(&self, count: u64) {
        // Only a count near 2⁶⁴ fails.
        let _ = rustix::io::write(&self.semaphore, &count.to_ne_bytes());
    }

    #[doc(hidden)]
    pub fn interest(&self) -> Option<Interest> {
        *self.interest.lock()
    }

    #[doc(hidden)]
    pub fn set_interest(&self, interest: Option<Interest>) {
        *self.interest.lock() = interest;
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

    /// Takes one count, if there is any.
    #[doc(hidden)]
    pub fn try_count(&self) -> bool {
        let mut count = [0; 8];
        let buffers = &mut [IoSliceMut::new(&mut count)];
        self.take_uncounted()
            || rustix::io::preadv2(&self.semaphore, buffers, u64::MAX, ReadWriteFlags::NOWAIT)
                .is_ok()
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
