//! The datapath on io_uring.
//!
//! A request belongs to the thread that submitted it, so each thread that drives the engine has
//! a ring of its own, with a multishot receive on the one socket. With `DEFER_TASKRUN` a ring
//! takes packets only when its thread asks, under the engine's lock. So packets stay in order,
//! the rings can share buffers, and the program's own system calls are never interrupted.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Weak};

use io_uring::types::{BufRingEntry, Fd, RecvMsgOut};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use memmap2::MmapMut;
use rxe_rs_os::{Private, Uncancellable};
use socket2::Socket;

use super::message::{BUFFER_LEN, BUFFERS, CONTROL_LEN, NAME_LEN, Outgoing, empty_header};
use super::outbox::MAX_BATCHES;

/// Further threads use the other datapath.
const MAX_RINGS: usize = 16;
const BUFFER_GROUP: u16 = 0;

thread_local! {
    /// Names this thread, and shows by its count that the thread lives.
    static THREAD: Arc<()> = Arc::new(());
}

pub struct Rings {
    /// A thread that was refused a ring is listed too, so that it asks only once.
    by_thread: Vec<(Weak<()>, Option<Ring>)>,
    enabled: bool,
}

impl Rings {
    pub fn none() -> Self {
        Self {
            by_thread: Vec::new(),
            enabled: false,
        }
    }

    pub fn new(buffers: &mut [u8]) -> io::Result<Self> {
        let first = (THREAD.with(Arc::downgrade), Some(Ring::new(buffers)?));
        Ok(Self {
            by_thread: vec![first],
            enabled: true,
        })
    }

    /// `buffers` must be the same in every call.
    #[inline]
    pub fn for_this_thread(&mut self, buffers: &mut [u8]) -> Option<&mut Ring> {
        if !self.enabled {
            return None;
        }
        let index = THREAD.try_with(|thread| {
            let known = self
                .by_thread
                .iter()
                .position(|(owner, _)| owner.as_ptr() == Arc::as_ptr(thread));
            known.or_else(|| self.add(thread, buffers))
        });
        let ring = self.by_thread[index.ok()??].1.as_mut()?;
        (!ring.is_broken()).then_some(ring)
    }

    #[cold]
    fn add(&mut self, thread: &Arc<()>, buffers: &mut [u8]) -> Option<usize> {
        let _may_close_a_ring = Uncancellable::begin();
        self.by_thread
            .retain(|(owner, _)| owner.strong_count() != 0);
        let index = self.by_thread.len();
        (index < MAX_RINGS).then(|| {
            self.by_thread
                .push((Arc::downgrade(thread), Ring::new(buffers).ok()));
            index
        })
    }
}

pub struct Ring {
    ring: Private<IoUring>,
    /// The ring of buffers that the kernel picks from.
    provided: MmapMut,
    provided_tail: u16,
    is_receiving: bool,
}

impl Ring {
    fn new(buffers: &mut [u8]) -> io::Result<Self> {
        let ring = IoUring::builder()
            .dontfork()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .build(MAX_BATCHES as u32)?;
        let mut provided = MmapMut::map_anon(BUFFERS * size_of::<BufRingEntry>())?;
        let address = provided.as_mut_ptr() as u64;
        // SAFETY: the mapping is page-aligned, holds `BUFFERS` entries and outlives the ring.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(
                address,
                BUFFERS as u16,
                BUFFER_GROUP,
                0,
            )?
        };
        let mut ring = Self {
            ring: Private::new(ring),
            provided,
            provided_tail: 0,
            is_receiving: false,
        };
        (0..BUFFERS as u16).for_each(|id| ring.provide(id, buffers));
        Ok(ring)
    }

    fn provide(&mut self, id: u16, buffers: &mut [u8]) {
        let buffer = &mut buffers[usize::from(id) * BUFFER_LEN..][..BUFFER_LEN];
        let entries = self.provided.as_mut_ptr().cast::<BufRingEntry>();
        // SAFETY: the entry is inside the mapping, and the kernel reads it only once the tail,
        // which lies in the first entry, has passed it.
        unsafe {
            let entry = &mut *entries.add(usize::from(self.provided_tail) % BUFFERS);
            entry.set_addr(buffer.as_mut_ptr() as u64);
            entry.set_len(BUFFER_LEN as u32);
            entry.set_bid(id);
            self.provided_tail = self.provided_tail.wrapping_add(1);
            AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut())
                .store(self.provided_tail, Ordering::Release);
        }
    }

    /// Requests that the kernel would not take point to memory that is gone, so the ring must
    /// never be entered again. A seccomp filter that comes late has this effect.
    fn is_broken(&mut self) -> bool {
        !self.ring.submission().is_empty()
    }

    /// Submits all that is queued. It never waits.
    fn enter(&mut self, flags: EnterFlags) {
        let queued = self.ring.submission().len() as u32;
        // SAFETY: there is no argument to point to. A failure leaves requests queued.
        let _ = unsafe {
            self.ring
                .submitter()
                .enter::<()>(queued, 0, flags.bits(), None)
        };
    }

    pub fn receive(
        &mut self,
        socket: &Socket,
        buffers: &mut [u8],
        mut deliver: impl FnMut(&[u8], &[u8], &[u8]),
    ) -> usize {
        if self.is_receiving && !self.ring.submission().taskrun() {
            return 0;
        }
        let mut layout = empty_header();
        (layout.msg_namelen, layout.msg_controllen) = (NAME_LEN as _, CONTROL_LEN as _);
        if !self.is_receiving {
            let request =
                opcode::RecvMsgMulti::new(Fd(socket.as_raw_fd()), &layout, BUFFER_GROUP).build();
            // SAFETY: the kernel copies `layout` during the submission below.
            self.is_receiving = unsafe { self.ring.submission().push(&request).is_ok() };
        }
        self.enter(EnterFlags::GETEVENTS);
        let mut received = 0;
        while let Some(completion) = self.next_completion() {
            self.is_receiving &= cqueue::more(completion.flags());
            let Some(id) = cqueue::buffer_select(completion.flags()) else {
                continue;
            };
            let filled =
                &buffers[usize::from(id) * BUFFER_LEN..][..completion.result().max(0) as usize];
            if let Ok(message) = RecvMsgOut::parse(filled, &layout) {
                deliver(
                    message.name_data(),
                    message.control_data(),
                    message.payload_data(),
                );
                received += 1;
            }
            self.provide(id, buffers);
        }
        received
    }

    /// With `MSG_DONTWAIT` each send ends during its submission, and only failures are reported.
    pub fn send(
        &mut self,
        outgoing: &mut [Outgoing],
        mut on_failure: impl FnMut(usize, io::Error),
    ) {
        let mut queue = self.ring.submission();
        for (index, message) in outgoing.iter_mut().enumerate() {
            let request = opcode::SendMsg::new(Fd(message.socket), message.header())
                .flags(libc::MSG_DONTWAIT as u32)
                .build()
                .flags(squeue::Flags::SKIP_SUCCESS)
                .user_data(index as u64);
            // SAFETY: the message stays in place until this function returns. The queue was empty,
            // and holds as many requests as an outbox has batches.
            let _ = unsafe { queue.push(&request) };
        }
        drop(queue);
        self.enter(EnterFlags::empty());
        while let Some(completion) = self.next_completion() {
            if completion.result() < 0 {
                on_failure(
                    completion.user_data() as usize,
                    io::Error::from_raw_os_error(-completion.result()),
                );
            }
        }
    }

    fn next_completion(&mut self) -> Option<cqueue::Entry> {
        self.ring.completion().next()
    }
}
