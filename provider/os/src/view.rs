//! A mapping of ours that shows the shared memory which another process has mapped.
//!
//! It makes its system calls itself. Memory hooks, ours and other libraries', would take libc's
//! functions for the program's own doing.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, ptr};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::fork::NoFork;
use crate::mappings::{Mapping, OURSELVES, distant_place};
use crate::reopening::reopen;
use crate::thread::Uncancellable;

/// Linux allows a process 65,530 mappings by default, and nearly all must be left to the program.
const MOST_VIEWS: usize = 1024;
static VIEWS: AtomicUsize = AtomicUsize::new(0);

/// A view holds no descriptor, and neither a child nor a core dump has it. Its file may shrink, so
/// any access may raise SIGBUS.
pub struct View {
    start: usize,
    len: usize,
    /// What to add to an address of the other process, to get ours for the same byte.
    shift: usize,
}

impl View {
    /// Maps at least these `bytes` of one of the process's mappings. That must be a shared mapping of
    /// tmpfs, hugetlbfs or a System V segment, and have the rights that the view is to have.
    pub fn open(
        process: u32,
        mapping: &Mapping,
        bytes: Range<usize>,
        is_writable: bool,
    ) -> Option<Self> {
        let has_rights = mapping.is_readable && (mapping.is_writable || !is_writable);
        (mapping.is_shared && has_rights && VIEWS.load(Relaxed) < MOST_VIEWS).then_some(())?;
        let _closes_files = (Uncancellable::begin(), NoFork::begin());
        let view = match mapping.is_segment() {
            true => Self::attach(process, mapping, is_writable),
            false => Self::map(process, mapping, bytes, is_writable),
        }?;
        for advice in [Advice::LinuxDontFork, Advice::LinuxDontDump] {
            // SAFETY: the mapping is ours, and this advice changes none of its bytes.
            unsafe { mm::madvise(view.pointer(), view.len, advice) }.ok()?;
        }
        Some(view)
    }

    /// Where the view has the byte that the other process has at this address.
    #[inline]
    pub fn locate(&self, theirs: usize) -> usize {
        theirs.wrapping_add(self.shift)
    }

    /// Takes over a new mapping, whose first byte the other process has at `theirs`.
    fn new(start: usize, len: usize, theirs: usize) -> Self {
        VIEWS.fetch_add(1, Relaxed);
        let shift = start.wrapping_sub(theirs);
        Self { start, len, shift }
    }

    fn pointer(&self) -> *mut c_void {
        ptr::without_provenance_mut(self.start)
    }

    fn map(
        process: u32,
        mapping: &Mapping,
        bytes: Range<usize>,
        is_writable: bool,
    ) -> Option<Self> {
        let file = reopen(process, mapping, is_writable)?;
        let details = file.metadata().ok()?;
        // The block of a file in memory is its page, which may be a huge one.
        let page = details.blksize() as usize;
        let first = (bytes.start / page * page).max(mapping.range.start);
        let len = bytes.end.next_multiple_of(page).min(mapping.range.end) - first;
        let offset = mapping.offset + (first - mapping.range.start);
        // A writable mapping would make a file of hugetlbfs grow back after it has been truncated.
        (offset + len <= (details.len() as usize).next_multiple_of(page)).then_some(())?;
        let rights = match is_writable {
            true => ProtFlags::READ | ProtFlags::WRITE,
            false => ProtFlags::READ,
        };
        let place = ptr::without_provenance_mut(distant_place(first));
        let flags = MapFlags::SHARED | MapFlags::NORESERVE;
        // SAFETY: without `MAP_FIXED` no mapping is replaced.
        let start = unsafe { mm::mmap(place, len, rights, flags, &file, offset as u64) }.ok()?;
        Some(Self::new(start.expose_provenance(), len, first))
    }

    /// Attaches the whole of a System V segment, whose ID `/proc` shows as its inode.
    fn attach(process: u32, mapping: &Mapping, is_writable: bool) -> Option<Self> {
        let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/ipc")).ok();
        (namespace(&process.to_string())? == namespace(OURSELVES)?).then_some(())?;
        let id = c_int::try_from(mapping.file().1).ok()?;
        let flags = if is_writable { 0 } else { libc::SHM_RDONLY };
        // SAFETY: without `SHM_REMAP` no mapping is replaced.
        let attach = |place: usize| unsafe { libc::syscall(libc::SYS_shmat, id, place, flags) };
        let mut outcomes = [distant_place(0), 0].into_iter().map(attach);
        let start = outcomes.find(|&start| start != -1)? as usize;
        let needed = mapping.offset + mapping.range.len();
        let is_it = |ours: &Mapping| {
            (ours.range.start, ours.file()) == (start, mapping.file()) && ours.range.len() >= needed
        };
        let Some(ours) = Mapping::list().into_iter().flatten().find(is_it) else {
            // SAFETY: we have just attached the segment there, and nothing else knows of it.
            unsafe { libc::syscall(libc::SYS_shmdt, start) };
            return None;
        };
        let theirs = mapping.range.start.wrapping_sub(mapping.offset);
        Some(Self::new(start, ours.range.len(), theirs))
    }
}

impl Drop for View {
    /// Unmapping a segment detaches it too.
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and an address from `locate` is good only while the view lives.
        let _ = unsafe { mm::munmap(self.pointer(), self.len) };
        VIEWS.fetch_sub(1, Relaxed);
    }
}
