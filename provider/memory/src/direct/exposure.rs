//! The target's side: it updates the directory, and waits for the copies that a change forbids.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use rxe_rs_os as os;
use rxe_rs_os::{Lock, Private, SharedMemory};
use rxe_rs_packet::{Key, Qpn};
use rxe_rs_transport::tuning::SPIN;
use rxe_rs_transport::{Instant, Progress, next_look};

use super::announcements::{Subject, Ticket};
use super::copy::Kernel;
use super::cursor::Cursor;
use super::directory::{Connection, EntryIndex};
use super::gate::Gate;
use super::layout::{FILE_LEN, FILE_NAME, Header, Invitation, Layout, Served, SharedCapture};
use crate::region::Region;

pub struct Exposure {
    pub(super) layout: Layout,
    file: Private<File>,
    pid_namespace: u64,
    gate: Lock<Gate>,
    pub(super) kernel: Arc<dyn Kernel>,
}

/// Gives the fault quota: the words in which requesters count their packets for our fault rules.
impl AsRef<[AtomicU64]> for Exposure {
    fn as_ref(&self) -> &[AtomicU64] {
        self.layout.quota()
    }
}

impl Exposure {
    /// With `delays_reads`, READs must come as packets, so that the adversary can delay them.
    pub fn new(kernel: Arc<dyn Kernel>, delays_reads: bool) -> io::Result<Self> {
        let (memory, file) = SharedMemory::create(FILE_NAME, FILE_LEN)?;
        let (layout, gate) = (Layout(memory), Gate::new()?);
        let nonce = u64::from(os::random()) << 32 | u64::from(os::random());
        layout.header(Header::Nonce).store(nonce, Relaxed);
        (layout.header(Header::DelaysReads)).store(delays_reads.into(), Relaxed);
        (layout.header(Header::Gate)).store(gate.start() as u64, Release);
        Ok(Self {
            layout,
            file: Private::new(file),
            pid_namespace: os::pid_namespace().ok_or(io::ErrorKind::NotFound)?,
            gate: Lock::new(gate),
            kernel,
        })
    }

    pub fn invitation(&self, ifindex: u32, lane: usize) -> Invitation {
        Invitation {
            nonce: self.layout.header(Header::Nonce).load(Relaxed),
            pid_namespace: self.pid_namespace,
            process: std::process::id(),
            descriptor: self.file.as_raw_fd() as u32,
            ifindex,
            lane: lane as u32,
        }
    }

    /// Direct access can reach the inviter only if that is another process of our PID namespace.
    pub fn can_access_directly(&self, invitation: &Invitation) -> bool {
        invitation.pid_namespace == self.pid_namespace && invitation.process != std::process::id()
    }

    /// Lets requesters record direct access in our capture, whose file must then stay open.
    pub fn share_capture(&self, capture: SharedCapture) {
        (self.layout.header(Header::Capture)).store(zerocopy::transmute!(capture), Release);
    }

    pub fn served(&self, lane: usize) -> Served {
        std::array::from_fn(|index| self.layout.served(lane)[index].load(Relaxed))
    }

    pub(crate) fn show_region(&self, key: Key, region: &Region) {
        self.layout.directory().show_region(key, region);
    }

    /// Stops new copies with this key. [`Self::evict_from_region`] must follow, to end those under way.
    pub(crate) fn hide_region(&self, key: Key) {
        self.layout.directory().hide_region(key);
    }

    /// Returns once every copy has ended that the key allowed before its last change.
    pub fn evict_from_region(&self, key: Key) {
        self.evict(Subject::Key(key));
    }

    /// Makes this the one range that direct access must avoid, and returns once no copy touches it.
    pub(crate) fn withhold(&self, range: Range<usize>) {
        let swap = |word, new: usize| self.layout.header(word).swap(new as u64, SeqCst);
        let old_start = swap(Header::WithheldStart, range.start);
        let old_end = swap(Header::WithheldEnd, range.end);
        if !range.is_empty() && (old_start > range.start as u64 || old_end < range.end as u64) {
            self.evict(Subject::All);
        }
    }

    pub fn list(
        self: &Arc<Self>,
        qpn: Qpn,
        connection: Connection,
        progress: Progress,
    ) -> Option<Listing> {
        let place = self.layout.directory().list(qpn, connection, progress)?;
        Some(Listing(self.clone(), qpn, place))
    }

    /// Runs `call` while no requester can touch our memory.
    pub fn while_closed<R>(&self, call: impl FnOnce() -> R) -> R {
        self.layout.header(Header::Pauses).fetch_add(1, SeqCst);
        self.evict(Subject::All);
        let result = call();
        self.layout.header(Header::Pauses).fetch_sub(1, Release);
        result
    }

    fn evict(&self, subject: Subject) {
        (self.layout.announcements().concerning(subject)).for_each(|ticket| self.wait_out(ticket));
    }

    /// Waits until an announced copy has ended or can no longer start. There is no time limit, as
    /// giving up would let the copy land in memory that the program has reused.
    #[cold]
    fn wait_out(&self, ticket: Ticket) {
        let clock = || Instant::from_nanos(os::clock());
        let (announcements, start) = (self.layout.announcements(), clock());
        while clock() < start + SPIN && !announcements.has_ended(ticket) {
            std::hint::spin_loop();
        }
        let is_turned_away = !announcements.has_ended(ticket)
            && (self.gate).with(|gate| {
                announcements.turn_away(ticket, |page, open| gate.set_open(page, open))
            });
        let seat = ticket.seat as u64;
        // The requester may be past the gate already. But no thread is stopped in the middle of that
        // system call, and none goes on with a restartable sequence after a stop, so this wait ends.
        while !(announcements.has_ended(ticket)
            || is_turned_away && self.kernel.is_outside_copy(ticket.requester()))
        {
            // A requester holds this file lock until it exits or calls `exec`.
            if os::is_unlocked(&self.file, seat..seat + 1) {
                return announcements.cancel(ticket);
            }
            let now = clock();
            os::pause(next_look(start, now) - now);
        }
    }
}

/// A QP's entry in the directory. Dropping it waits until no copy goes on through the QP.
pub struct Listing(Arc<Exposure>, Qpn, EntryIndex);

impl Listing {
    /// Shows the QP's new rights, and returns once every copy has ended that they no longer allow.
    pub fn update(&self, connection: Connection) {
        if self.0.layout.directory().update(self.2, connection) {
            self.0.evict(Subject::Qp(self.1));
        }
    }

    #[inline]
    pub fn cursor(&self) -> Cursor<'_, AtomicU64> {
        self.0.layout.directory().cursor(self.2)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.0.layout.directory().unlist(self.2);
        self.0.evict(Subject::Qp(self.1));
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        self.gate.lock().must_stay =
            self.layout.announcements().concerning(Subject::All).count() != 0;
    }
}
