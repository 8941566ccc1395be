//! Events that a wait of ours reports by itself.
//!
//! A thread that raises an event inside its own wait would write the descriptor, learn from the kernel
//! that it is readable, and read it again. This list saves those system calls. If an event is still
//! unread when other code may look at the descriptor, it is settled: the descriptor is written.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use crate::events::{EventQueue, Interest};
use crate::lock::try_lock;

/// What a thread waits on while it raises events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// An epoll set, or a queue's own descriptor.
    One(RawFd),
    /// The array of a `poll`, which may name any queue's own descriptor.
    Array,
}

/// No call waits for the list's lock, as a signal handler may have interrupted the holder.
#[derive(Debug, Default)]
pub struct ReadyList {
    entries: Mutex<Vec<(Weak<EventQueue<u64>>, Interest)>>,
    has_any: AtomicBool,
}

impl ReadyList {
    /// Raises an event in a thread that waits on `awaited`.
    pub fn push(&self, awaited: Awaited, queue: &Arc<EventQueue<u64>>, event: u64) {
        let own = queue.beacon().descriptor();
        let interest = match awaited {
            Awaited::One(set) if own != Some(set) => queue.interest().filter(|it| it.set == set),
            _ => own.map(|set| Interest { set, data: 0 }),
        };
        let Some((interest, mut entries)) = interest.zip(try_lock(&self.entries)) else {
            return queue.push(event);
        };
        if queue.push_unshown(event) {
            entries.push((Arc::downgrade(queue), interest));
            self.has_any.store(true, Relaxed);
        }
    }

    /// Offers each unread event to `report`, and settles those that it declines.
    #[inline]
    pub fn offer(&self, mut report: impl FnMut(Interest) -> bool) {
        if self.has_any.load(Relaxed)
            && let Some(mut entries) = try_lock(&self.entries)
        {
            entries.retain(|(queue, interest)| {
                let Some(queue) = queue.upgrade() else {
                    return false;
                };
                let is_reported = queue.has_unshown() && report(*interest);
                if !is_reported {
                    queue.settle();
                }
                is_reported
            });
            self.has_any.store(!entries.is_empty(), Relaxed);
        }
    }

    #[inline]
    pub fn settle(&self) {
        self.offer(|_| false);
    }
}
