//! The target's side: it keeps the directory true, and waits out the visits that a change concerns.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::{Duration, Instant};
use std::{fmt, io};

use rxe_rs_os as os;
use rxe_rs_os::{Lock, Private, SharedMemory, ThreadState};
use rxe_rs_packet::{Key, Psn, Qpn};

use super::directory::{
    Connection, Directory, FILE_LEN, FILE_NAME, IS_RESPONDING, IS_VISITED, Invitation, SERIAL_BITS,
    Served, Visit, region_words,
};
use super::gate::Gate;
use crate::region::Region;

/// Most visits end within this.
const USUAL_VISIT: Duration = Duration::from_micros(200);
/// A visitor that is still active after this is in a signal handler or is frozen, and not copying.
const LONGEST_COPY: Duration = Duration::from_secs(5);

/// The visits that must end.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Key(Key),
    Qp(Qpn),
    All,
}

/// A connection's place in the directory.
#[derive(Clone, Copy, Debug)]
pub struct Listing(usize);

pub struct Exposure {
    directory: Directory,
    file: Private<File>,
    pid_namespace: u64,
    gate: Lock<Gate>,
    serials: AtomicU32,
}

impl fmt::Debug for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Exposure")
    }
}

impl Exposure {
    pub fn new() -> io::Result<Self> {
        let (memory, file) = SharedMemory::create(FILE_NAME, FILE_LEN)?;
        let (directory, gate) = (Directory(memory), Gate::new()?);
        let nonce = u64::from(os::random()) << 32 | u64::from(os::random());
        directory.nonce().store(nonce, Relaxed);
        directory.gate().store(gate.address() as u64, Release);
        Ok(Self {
            directory,
            file: Private::new(file),
            pid_namespace: os::pid_namespace().ok_or(io::ErrorKind::NotFound)?,
            gate: Lock::new(gate),
            serials: AtomicU32::new(0),
        })
    }

    pub fn invitation(&self, ifindex: u32, lane: usize) -> Invitation {
        Invitation {
            nonce: self.directory.nonce().load(Relaxed),
            pid_namespace: self.pid_namespace,
            process: std::process::id(),
            descriptor: self.file.as_raw_fd() as u32,
            ifindex,
            lane: lane as u32,
        }
    }

    /// Whether that neighbour is another process, and knows ours by the same number.
    pub fn can_visit(&self, invitation: &Invitation) -> bool {
        invitation.pid_namespace == self.pid_namespace && invitation.process != std::process::id()
    }

    pub fn served(&self, lane: usize) -> Served {
        std::array::from_fn(|index| self.directory.served(lane)[index].load(Relaxed))
    }

    fn next_serial(&self) -> u64 {
        u64::from(self.serials.fetch_add(2, Relaxed) | 1) << 32
    }

    pub(crate) fn show_region(&self, key: Key, region: &Region) {
        let words = region_words(region).into_iter();
        (self.directory.keys()).insert(key.0, self.next_serial(), words);
    }

    /// [`Self::evict`] must follow.
    pub(crate) fn hide_region(&self, key: Key) {
        if let Some((entry, _)) = self.directory.keys().find(key.0) {
            entry[0].store(0, Release);
        }
    }

    pub fn list(&self, qpn: Qpn, connection: &Connection, next: Psn) -> Option<Listing> {
        let serial = self.next_serial();
        let words = std::iter::once(serial | u64::from(next.get())).chain(connection.words());
        let place = (self.directory.connections()).insert(qpn.get(), serial, words);
        place.map(Listing)
    }

    pub fn update(&self, Listing(place): Listing, connection: &Connection) {
        let words = self.directory.connections().0[place][2..].iter();
        (words.zip(connection.words())).for_each(|(word, value)| word.store(value, Release));
    }

    pub fn unlist(&self, Listing(place): Listing) {
        self.directory.connections().0[place][0].store(0, Release);
    }

    /// Keeps the requester from carrying out its next request itself, and gives that one's PSN.
    /// `None` if it is doing so now.
    #[inline]
    pub fn begin_response(&self, Listing(place): Listing) -> Option<Psn> {
        let word = &self.directory.connections().0[place][1];
        let claim = |word| (word & IS_VISITED == 0).then_some(word | IS_RESPONDING);
        let before = word.fetch_update(Acquire, Relaxed, claim).ok()?;
        Some(Psn::new(before as u32))
    }

    #[inline]
    pub fn end_response(&self, Listing(place): Listing, next: Psn) {
        let word = &self.directory.connections().0[place][1];
        word.store(
            word.load(Relaxed) & SERIAL_BITS | u64::from(next.get()),
            Release,
        );
    }

    /// A visitor's atomic is a read and a write, and none of ours may come between them.
    pub(crate) fn apart_from_atomics<R>(&self, atomic: impl FnOnce() -> R) -> R {
        let word = self.directory.atomics();
        let visitor = word.fetch_add(1, AcqRel) >> 32;
        if visitor != 0 {
            self.wait_out(self.directory.visit(visitor as u8));
            word.fetch_and(u32::MAX.into(), AcqRel);
        }
        let result = atomic();
        word.fetch_sub(1, Release);
        result
    }

    /// Runs `call` while no neighbour touches memory.
    pub fn while_closed<R>(&self, call: impl FnOnce() -> R) -> R {
        self.directory.pauses().fetch_add(1, SeqCst);
        self.evict(Subject::All);
        let result = call();
        self.directory.pauses().fetch_sub(1, Release);
        result
    }

    /// After this, no copy goes on that was allowed by what the directory showed before.
    pub fn evict(&self, subject: Subject) {
        fence(SeqCst);
        for visit in (0..=u8::MAX).map(|slot| self.directory.visit(slot)) {
            let is_concerned = |found: u64| match subject {
                Subject::Key(key) => found as u32 == key.0,
                Subject::Qp(qpn) => (found >> 32) as u32 == qpn.get(),
                Subject::All => true,
            };
            if visit.ticket.load(Acquire) != 0 && is_concerned(visit.subject.load(Acquire)) {
                self.wait_out(visit);
            }
        }
    }

    #[cold]
    fn wait_out(&self, visit: Visit) {
        let (ticket, start) = (visit.ticket.load(Acquire), Instant::now());
        let has_left = || ticket == 0 || visit.ticket.load(Acquire) != ticket;
        while start.elapsed() < USUAL_VISIT {
            if has_left() {
                return;
            }
            std::hint::spin_loop();
        }
        self.gate.with(|gate| {
            gate.replace();
            self.directory.gate().store(gate.address() as u64, SeqCst);
        });
        // It may have passed the old gate, but no thread is stopped in the middle of the call.
        os::wait_until(LONGEST_COPY, || {
            has_left() || ThreadState::of(ticket as u32) != ThreadState::Active
        });
        let _ = visit.ticket.compare_exchange(ticket, 0, Relaxed, Relaxed);
    }
}
