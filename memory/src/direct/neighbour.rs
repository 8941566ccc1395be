//! The requester's side: checks a request against the target's directory, and carries it out.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use rxe_rs_os as os;
use rxe_rs_os::{SharedMemory, ThreadState, Uncancellable};
use rxe_rs_packet::{Psn, Qpn};
use rxe_rs_transport::{
    Access, Atomic, Attributes, Declined, DirectOperation, DirectRequest, Payload, Sge,
};

use super::copy::{Direction, Parts};
use super::directory::{
    Connection, Directory, Entry, FILE_LEN, FILE_NAME, IS_VISITED, Invitation, PSN_BITS,
    SERIAL_BITS, Served, read_region,
};

/// Another process of this host, as one of our lanes sees it.
pub struct Neighbour {
    directory: Directory,
    invitation: Invitation,
    own_slot: u8,
    visits: u32,
    /// It has not left, and the system has not refused a copy.
    is_reachable: bool,
}

impl Neighbour {
    pub fn open(invitation: Invitation, own_slot: u8) -> io::Result<Self> {
        let _closes_a_file = Uncancellable::begin();
        let path = format!("/proc/{}/fd/{}", invitation.process, invitation.descriptor);
        // The number may be another file's by now, and opening that could have an effect.
        if fs::read_link(&path)?.as_os_str() != &*format!("/memfd:{FILE_NAME} (deleted)") {
            return Err(io::ErrorKind::NotFound.into());
        }
        let file = File::options().read(true).write(true).open(path)?;
        let directory = Directory(SharedMemory::open(&file, FILE_LEN)?);
        if directory.nonce().load(Relaxed) != invitation.nonce {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Self {
            directory,
            invitation,
            own_slot,
            visits: 0,
            is_reachable: true,
        })
    }

    /// Its directory still tells what it had received.
    pub fn note_departure(&mut self) {
        self.is_reachable = false;
    }

    pub fn count(&self, served: Served) {
        let words = self.directory.served(self.invitation.lane as usize).iter();
        (words.zip(served)).for_each(|(word, count)| _ = word.fetch_add(count, Relaxed));
    }

    /// The responder that our QP is connected to, if that is connected to it in turn.
    #[inline]
    fn responder(&self, qpn: Qpn, ours: &Attributes) -> Option<(&Entry, u64, Connection)> {
        let (entry, tag) = self.directory.connections().find(ours.dest_qp.get())?;
        let expected = Connection {
            address: ours.path.destination,
            peer: (ours.path.source, qpn),
            mtu: ours.mtu,
            pd: 0,
            access: Access::empty(),
            wants_packet: false,
        };
        Some((entry, tag, expected.read(entry)?))
    }

    /// It has carried out all requests before this one.
    pub fn next_psn(&self, qpn: Qpn, ours: &Attributes) -> Option<Psn> {
        let (entry, tag, _) = self.responder(qpn, ours)?;
        let word = entry[1].load(Acquire);
        ((word ^ tag) & SERIAL_BITS == 0).then(|| Psn::new(word as u32))
    }

    /// Returns what an atomic has found. `locate` gives the address of one of our own buffers.
    ///
    /// # Safety
    /// Whatever is mapped where `locate` points must be the device's to use with that access.
    pub(crate) unsafe fn carry_out(
        &mut self,
        request: &DirectRequest,
        locate: impl Fn(Sge, Access) -> Option<*mut u8>,
    ) -> Result<u64, Declined> {
        let is_atomic = matches!(request.operation, DirectOperation::Atomic(_));
        // While it runs, its responder's atomics also hold against its own instructions.
        if !self.is_reachable
            || is_atomic && ThreadState::of(self.invitation.process) != ThreadState::Stopped
        {
            return Err(Declined::Refused);
        }
        let mut parts = local_parts(request, locate).ok_or(Declined::Refused)?;
        // A gate that is read later could be one that was opened after our eviction.
        let gate = self.directory.gate().load(Acquire) as usize + usize::from(self.own_slot) * 16;
        self.visits = self.visits.wrapping_add(1);
        let visit = self.directory.visit(self.own_slot);
        let qpn = u64::from(request.attributes.dest_qp.get());
        (visit.subject).store(qpn << 32 | u64::from(request.remote.key.0), Release);
        let ticket = u64::from(self.visits) << 32 | u64::from(os::thread_id());
        visit.ticket.store(ticket, Release);
        fence(SeqCst);
        let outcome = self.admit(request).map(|(claim, address)| {
            let process = self.invitation.process;
            // SAFETY: the caller's.
            let copied = unsafe {
                match request.operation {
                    DirectOperation::Write => {
                        (parts.copy(Direction::Write, process, gate, address)).map(|()| 0)
                    }
                    DirectOperation::Read => {
                        (parts.copy(Direction::Read, process, gate, address)).map(|()| 0)
                    }
                    DirectOperation::Atomic(atomic) => self.atomic(atomic, gate, address),
                }
            };
            claim.release(if copied.is_ok() {
                request.end
            } else {
                request.first
            });
            copied
        });
        visit.ticket.store(0, Release);
        outcome?.map_err(|error| {
            self.is_reachable = !matches!(
                error.raw_os_error(),
                Some(libc::EPERM | libc::EACCES | libc::ENOSYS | libc::ESRCH)
            );
            Declined::Refused
        })
    }

    /// The checks of a responder. Gives the address that the request's part starts at.
    #[inline]
    fn admit(&self, request: &DirectRequest) -> Result<(Claim<'_>, usize), Declined> {
        let access = match request.operation {
            DirectOperation::Write => Access::REMOTE_WRITE,
            DirectOperation::Read => Access::REMOTE_READ,
            DirectOperation::Atomic(_) => Access::REMOTE_ATOMIC,
        };
        let check = || {
            let (responder, tag, terms) = self.responder(request.domain.qpn, request.attributes)?;
            let (key, key_tag) = self.directory.keys().find(request.remote.key.0)?;
            let region = read_region(key);
            fence(Acquire);
            let start = region.locate(request.remote, access).ok()?.addr();
            let is_allowed = terms.access.contains(access)
                && terms.pd == region.pd
                && (!terms.wants_packet || request.is_repeat)
                && (access != Access::REMOTE_ATOMIC
                    || (start as u64 | request.remote.address).is_multiple_of(8))
                && (responder[0].load(Relaxed), key[0].load(Relaxed)) == (tag, key_tag)
                && self.directory.pauses().load(Relaxed) == 0;
            is_allowed.then_some((&responder[1], tag & SERIAL_BITS, start))
        };
        let (word, serial, start) = check().ok_or(Declined::Refused)?;
        let idle = serial | u64::from(request.first.get());
        if !request.is_oldest
            || (word.compare_exchange(idle, idle | IS_VISITED, Acquire, Relaxed)).is_err()
        {
            return Err(Declined::NotYet);
        }
        Ok((Claim { word, serial }, start + request.part.start as usize))
    }

    fn atomic(&self, atomic: Atomic, gate: usize, address: usize) -> io::Result<u64> {
        let (lock, holder) = (self.directory.atomics(), u64::from(self.own_slot) << 32);
        (lock.compare_exchange(0, holder, Acquire, Relaxed))
            .map_err(|_| io::ErrorKind::WouldBlock)?;
        let copy = |direction, mut value: u64| {
            let mut parts = Parts::new();
            parts.push((&raw mut value).cast(), size_of::<u64>());
            // SAFETY: the part is `value`.
            unsafe { parts.copy(direction, self.invitation.process, gate, address) }.map(|()| value)
        };
        let original = copy(Direction::Read, 0).and_then(|original| {
            let new = match atomic {
                Atomic::FetchAdd(add) => original.wrapping_add(add),
                Atomic::CompareSwap { compare, swap } if compare == original => swap,
                Atomic::CompareSwap { .. } => return Ok(original),
            };
            copy(Direction::Write, new).map(|_| original)
        });
        let unlock = |word| (word & SERIAL_BITS == holder).then_some(word & !SERIAL_BITS);
        let _ = lock.fetch_update(Release, Relaxed, unlock);
        original
    }
}

/// Keeps the responder from a connection's next request.
struct Claim<'a> {
    word: &'a AtomicU64,
    serial: u64,
}

impl Claim<'_> {
    /// The entry may be another connection's by now.
    fn release(self, next: Psn) {
        let _ = self.word.fetch_update(AcqRel, Relaxed, |word| {
            let kept = word & !(IS_VISITED | PSN_BITS);
            (word & SERIAL_BITS == self.serial).then_some(kept | u64::from(next.get()))
        });
    }
}

/// Checks all of the buffers, so that a request does not fail halfway.
#[inline]
fn local_parts(
    request: &DirectRequest,
    locate: impl Fn(Sge, Access) -> Option<*mut u8>,
) -> Option<Parts> {
    let access = match request.operation {
        DirectOperation::Write => Access::empty(),
        _ => Access::LOCAL_WRITE,
    };
    let (mut parts, mut skipped) = (Parts::new(), request.part.start as usize);
    let mut add = |start: *const u8, len: usize| {
        let skip = skipped.min(len);
        let len = (len - skip).min(request.part.len() - parts.len());
        skipped -= skip;
        if len != 0 {
            parts.push(start.wrapping_add(skip), len);
        }
    };
    match request.local {
        Payload::Inline(bytes) if access.is_empty() => add(bytes.as_ptr(), bytes.len()),
        Payload::Inline(_) => return None,
        Payload::Registered(sges) => {
            for &sge in sges.iter().filter(|sge| sge.len != 0) {
                add(locate(sge, access)?, sge.len as usize);
            }
        }
    }
    Some(parts)
}
