//! Events that a program waits for on a descriptor.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::ReadWriteFlags;
use rxe_rs_transport::QpEvent;

use crate::{lock, system};

/// The kinds follow `ibv_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AsyncEventKind {
    Qp(QpEvent),
    CqOverrun,
    SrqLimit,
    DeviceFatal,
    PortUp,
    PortDown,
    GidsChanged,
}

/// News of an object or of the port that no completion carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AsyncEvent {
    pub kind: AsyncEventKind,
    /// The tag that the object was made with.
    pub tag: u64,
}

/// A queue whose descriptor is readable while it holds events. It is a semaphore eventfd, so
/// poll, epoll, `O_NONBLOCK`, signals and cancellation all behave as on a kernel channel.
#[derive(Debug)]
pub struct EventQueue<T> {
    events: Mutex<VecDeque<T>>,
    semaphore: OwnedFd,
}

impl<T> EventQueue<T> {
    pub(crate) fn new() -> io::Result<Self> {
        let semaphore = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?;
        Ok(Self {
            events: Mutex::default(),
            semaphore,
        })
    }

    pub(crate) fn push(&self, event: T) {
        lock(&self.events).push_back(event);
        system::signal(&self.semaphore);
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.events).len()
    }

    /// Whether there are events, and all are of this sort.
    #[doc(hidden)]
    pub fn holds_only(&self, is_of_sort: impl FnMut(&T) -> bool) -> bool {
        let events = lock(&self.events);
        !events.is_empty() && events.iter().all(is_of_sort)
    }

    /// Takes back the events of an object that is going away.
    pub(crate) fn withdraw(&self, unwanted: impl FnMut(&T) -> bool) -> VecDeque<T> {
        let mut events = lock(&self.events);
        let withdrawn;
        (withdrawn, *events) = events.drain(..).partition(unwanted);
        for _ in &withdrawn {
            // If a waiter has just taken the count, it finds no event and waits again.
            let mut count = [0; 8];
            let buffers = &mut [IoSliceMut::new(&mut count)];
            let _ = rustix::io::preadv2(&self.semaphore, buffers, u64::MAX, ReadWriteFlags::NOWAIT);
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
        lock(&self.events).pop_front().map(take)
    }
}

impl<T> AsFd for EventQueue<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.semaphore.as_fd()
    }
}
