//! The requester's side: checks a request against the target's directory, and copies.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rustix::param::page_size;
use rxe_rs_os as os;
use rxe_rs_os::{NoFork, SharedMemory, Uncancellable};
use rxe_rs_packet::{Generation, Operation, Psn, Qpn};
use rxe_rs_transport::{Access, Attributes, DirectRequest, Payload, Progress, Sge};

use super::announcements::{Requester, Subject};
use super::copy::{Direction, Kernel, Parts};
use super::exposure::Exposure;
use super::layout::{FILE_LEN, FILE_NAME, Header, Invitation, Layout, Served, SharedCapture};
use super::views::Views;

/// After one of these errors no later copy to the same process would work.
const REFUSALS: [i32; 4] = [libc::EPERM, libc::EACCES, libc::ENOSYS, libc::ESRCH];

/// Another process of this host or cluster, as the target of one of our lanes' direct access.
pub struct Neighbour {
    layout: Layout,
    invitation: Invitation,
    own_seat: usize,
    copies: u32,
    kernel: Arc<dyn Kernel>,
    /// The kernel has not yet answered a copy with one of the [`REFUSALS`].
    is_reachable: bool,
    views: Views,
}

fn path_of(process: u32, descriptor: u32) -> PathBuf {
    format!("/proc/{process}/fd/{descriptor}").into()
}

impl Neighbour {
    /// Maps the target's directory. `own` is our device's exposure, whose [`Kernel`] makes the copies.
    pub fn open(invitation: Invitation, own: &Exposure) -> io::Result<Self> {
        let _closes_a_file = (Uncancellable::begin(), NoFork::begin());
        let path = path_of(invitation.process, invitation.descriptor);
        // The descriptor may name another file by now, and opening a device or FIFO has effects.
        if fs::read_link(&path)?.as_os_str() != &*format!("/memfd:{FILE_NAME} (deleted)") {
            return Err(io::ErrorKind::NotFound.into());
        }
        let file = File::options().read(true).write(true).open(path)?;
        let layout = Layout(SharedMemory::open(&file, FILE_LEN)?);
        if layout.header(Header::Nonce).load(Relaxed) != invitation.nonce {
            return Err(io::ErrorKind::NotFound.into());
        }
        // The mapping keeps the file open, so the lock lasts exactly as long as we can copy.
        let announcements = layout.announcements();
        let is_ours = |&seat: &usize| os::try_lock_alone(&file, seat as u64..seat as u64 + 1);
        let own_seat = (0..announcements.seats.len()).find(is_ours);
        let own_seat = own_seat.ok_or(io::ErrorKind::ResourceBusy)?;
        // The last requester that had our seat may have died with a copy announced.
        let left = (announcements.concerning(Subject::All)).find(|it| it.seat == own_seat);
        left.inspect(|&it| announcements.cancel(it));
        Ok(Self {
            layout,
            invitation,
            own_seat,
            copies: 0,
            kernel: own.kernel.clone(),
            is_reachable: true,
            views: Views::new(invitation.process, own.kernel.copies_before_mapping()),
        })
    }

    /// Whether we have mapped any of the target's regions, which keeps their pages from being freed.
    #[inline]
    pub fn has_views(&self) -> bool {
        self.views.has_any()
    }

    /// Unmaps the regions that no copy has used since the last call.
    pub fn drop_idle_views(&mut self) {
        self.views.drop_idle();
    }

    pub fn count(&self, served: Served) {
        let words = self.layout.served(self.invitation.lane as usize).iter();
        (words.zip(served)).for_each(|(word, count)| _ = word.fetch_add(count, Relaxed));
    }

    /// The target's fault quota, in which we count the packets that our direct access stands for.
    #[inline]
    pub fn quota(&self) -> &[AtomicU64] {
        self.layout.quota()
    }

    /// The path and the interface number of the target's capture, if it has one.
    #[inline]
    pub fn capture(&self) -> Option<(impl FnOnce() -> PathBuf + use<>, u32)> {
        let word = Some(self.layout.header(Header::Capture).load(Acquire)).filter(|&it| it != 0)?;
        let (found, process): (SharedCapture, _) =
            (zerocopy::transmute!(word), self.invitation.process);
        Some((move || path_of(process, found.descriptor), found.interface))
    }

    /// The progress of the responder that our QP is connected to.
    pub fn progress(&self, qpn: Qpn, ours: &Attributes) -> Option<Progress> {
        self.layout.directory().responder(qpn, ours)?.0.progress()
    }

    /// Takes our unread packets back, as [`rxe_rs_transport::LocalPeer::take_back`] describes.
    #[inline]
    pub fn take_back(&self, qpn: Qpn, ours: &Attributes, psn: Psn, generation: Generation) -> bool {
        let responder = self.layout.directory().responder(qpn, ours);
        self.is_reachable && responder.is_some_and(|(cursor, _)| cursor.take_back(psn, generation))
    }

    /// Copies one part of a request, and returns whether that worked. `locate` finds our own buffers.
    ///
    /// # Safety
    /// Whatever is mapped where `locate` points must be the device's to use with that access.
    pub(crate) unsafe fn copy(
        &mut self,
        request: &DirectRequest,
        locate: impl Fn(Sge, Access) -> Option<*mut u8>,
    ) -> bool {
        let Some(mut parts) = local_parts(request, locate).filter(|_| self.is_reachable) else {
            return false;
        };
        let direction = match request.operation {
            Operation::Write => Direction::Write,
            _ => Direction::Read,
        };
        self.copies = self.copies.wrapping_add(1);
        let (layout, process) = (&self.layout, self.invitation.process);
        let (thread, has_views) = (os::thread_id(), self.views.has_any());
        let requester = (self.own_seat, Requester { thread, has_views }, self.copies);
        let subject = (request.attributes.dest_qp, request.remote.key);
        layout.announcements().announce(requester, subject, |page| {
            let Some(admitted) = layout.directory().admit(request) else {
                return false;
            };
            let bytes = admitted.start + request.part.start as usize
                ..admitted.start + request.part.end as usize;
            // Each seat touches its own byte of the gate, so that requesters share few cache lines.
            let gate = layout.header(Header::Gate).load(Relaxed) as usize
                + page * page_size()
                + self.own_seat * 16;
            if !is_open_to(layout, direction, &bytes) {
                return false;
            }
            let in_view = (self.views).locate(admitted.showing, &admitted.region, &bytes);
            // The first view comes too late for the announcement of the copy that has made it.
            let in_view = in_view.filter(|_| has_views);
            let pass = layout.pass(page);
            // SAFETY: `locate` gave a READ's parts for `LOCAL_WRITE`, so we may write them. The view
            // has all of `bytes`, and stays while we are borrowed.
            let mut call = || unsafe {
                match in_view.is_some_and(|at| parts.copy_through_view(direction, &pass, at)) {
                    true => Ok(()),
                    false => parts.copy(direction, process, gate, bytes.start),
                }
            };
            let copied = self.kernel.copy(bytes.len(), &mut call);
            let errno = copied.as_ref().err().and_then(io::Error::raw_os_error);
            self.is_reachable = errno.is_none_or(|errno| !REFUSALS.contains(&errno));
            if copied.is_ok() && request.is_last_part() {
                (admitted.cursor).advance(request.generation, request.psn, request.psns());
            }
            copied.is_ok()
        })
    }
}

/// Whether the target allows direct access to these bytes just now.
#[inline]
fn is_open_to(layout: &Layout, direction: Direction, bytes: &Range<usize>) -> bool {
    let read = |word| layout.header(word).load(Acquire) as usize;
    read(Header::Pauses) == 0
        && (direction == Direction::Write || read(Header::DelaysReads) == 0)
        && (bytes.end <= read(Header::WithheldStart) || read(Header::WithheldEnd) <= bytes.start)
}

/// Lists the local buffers of one part, but checks them all, so that no request fails halfway.
#[inline]
fn local_parts(
    request: &DirectRequest,
    locate: impl Fn(Sge, Access) -> Option<*mut u8>,
) -> Option<Parts> {
    let access = match request.operation {
        Operation::Write => Access::empty(),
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
