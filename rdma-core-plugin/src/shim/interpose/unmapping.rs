//! The replaced functions by which a program unmaps, moves, replaces or drops memory. Each lets the
//! pins keep their pages first.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;

use libc::{MAP_FAILED, off_t};
use rustix::param::page_size;
use rxe_rs_os::Mapping;
use rxe_rs_os::pins::{self, Keep, Outcome, pages_of};

use super::real::{Opaque, replace};
use crate::boundary::{self, Errno};

const MADV_GUARD_INSTALL: c_int = 102;

unsafe extern "C" {
    /// glibc's record of where the main heap ends.
    static __curbrk: usize;
}

pub(super) fn heap_end() -> usize {
    // SAFETY: glibc defines it as one aligned word, which another thread may be changing.
    unsafe { (&raw const __curbrk).read_volatile() }
}

/// Makes the program's `call`, which `name` names. `ranges` is asked only while there are pins.
///
/// # Safety
/// The ranges must be whole pages that do not overlap, and `call` must do to each what its `Keep` says.
#[inline]
pub(super) unsafe fn keeping_pins<T: Copy, R: AsRef<[(Range<usize>, Keep)]>>(
    name: &'static str,
    ranges: impl FnOnce() -> R,
    call: impl Fn() -> T,
    outcome: impl FnOnce(T) -> Outcome,
) -> T {
    // What we unmap ourselves is not the program's, and our thread may hold a lane's lock.
    if !pins::exist() || boundary::is_entered() || rxe_rs_os::is_own_thread() {
        return call();
    }
    let (before, done) = (Errno::last(), Cell::new(None));
    let call_once = || {
        before.set();
        let result = call();
        done.set(Some((result, Errno::last())));
        outcome(result)
    };
    // SAFETY: this function requires that `call` does to the ranges what they say.
    boundary::beside(|| unsafe { pins::change(name, ranges().as_ref(), call_once) });
    let (result, errno) = done.take().unzip();
    errno.unwrap_or(before).set();
    result.unwrap_or_else(call)
}

/// The pages that a call names. There are none if the kernel will refuse the address or the length.
fn pages(start: *const c_void, len: usize) -> Range<usize> {
    let end = start.addr().checked_add(len);
    let end = end.filter(|_| start.addr().is_multiple_of(page_size()));
    end.map_or(0..0, |end| pages_of(start.addr()..end))
}

fn status(result: c_int) -> Outcome {
    Outcome::done_if(result == 0)
}

fn mapped(result: *mut c_void) -> Outcome {
    Outcome::done_if(result != MAP_FAILED)
}

replace! { real;
    fn munmap: (start: Opaque, len: usize) -> c_int {
        keeping_pins("munmap", || unmapped(start, len), || real(start, len), status)
    }
    fn mmap | mmap64: (start: Opaque, len: usize, rights: c_int, flags: c_int, fd: c_int, offset: off_t) -> Opaque {
        let call = || real(start, len, rights, flags, fd, offset);
        if flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) == libc::MAP_FIXED {
            return keeping_pins("mmap", || unmapped(start, len), call, mapped);
        }
        // A pin that has pages where the kernel found room has lost them, as to a raw system call.
        let start = call();
        keeping_pins("mmap", || [(pages(start, len), Keep::Nothing)], || start, mapped)
    }
    fn mremap: (start: Opaque, old_len: usize, new_len: usize, flags: c_int, target: Opaque) -> Opaque {
        let ranges = || {
            let (old, staying) = (pages(start, old_len), pages(start, old_len.min(new_len)));
            let replaced = pages(target, new_len);
            // The kernel refuses a target that overlaps the source.
            let is_apart = replaced.end <= old.start || old.end <= replaced.start;
            let replaced = if flags & libc::MREMAP_FIXED != 0 && is_apart { replaced } else { 0..0 };
            let cut_off = staying.end.max(old.start)..old.end;
            [(cut_off, Keep::Pages), (staying, Keep::Track), (replaced, Keep::Pages)]
        };
        let outcome = |result: Opaque| match result {
            MAP_FAILED => Outcome::Failed,
            _ => Outcome::Moved(result.addr()),
        };
        keeping_pins("mremap", ranges, || real(start, old_len, new_len, flags, target), outcome)
    }
    fn madvise: (start: Opaque, len: usize, advice: c_int) -> c_int {
        let keep = match advice {
            libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED | MADV_GUARD_INSTALL => Keep::PrivatePages,
            libc::MADV_REMOVE => Keep::Bytes,
            // Linux never frees a pinned page on this advice, and the program must keep its view of it.
            libc::MADV_FREE if are_pinned(pages(start, len)) => return 0,
            _ => return real(start, len, advice),
        };
        // The kernel follows the advice on both sides of a hole, and then reports the hole.
        let outcome = |result| Outcome::done_if(result == 0 || Errno::last().code == libc::ENOMEM);
        keeping_pins("madvise", || [(pages(start, len), keep)], || real(start, len, advice), outcome)
    }
    fn shmdt: (start: Opaque) -> c_int {
        keeping_pins("shmdt", || segment_at(start), || real(start), status)
    }
    fn shmat: (id: c_int, start: Opaque, flags: c_int) -> Opaque {
        if flags & libc::SHM_REMAP == 0 {
            return real(id, start, flags);
        }
        // With this flag the call unmaps as much as the segment holds, or nothing if there is none.
        let replaced = || {
            let mut segment: libc::shmid_ds = std::mem::zeroed();
            libc::shmctl(id, libc::IPC_STAT, &mut segment);
            unmapped(start.map_addr(|start| pages_of(start..start).start), segment.shm_segsz)
        };
        keeping_pins("shmat", replaced, || real(id, start, flags), mapped)
    }
    fn brk: (end: Opaque) -> c_int {
        keeping_pins("brk", || heap_beyond(end.addr()), || real(end), status)
    }
    fn sbrk: (change: isize) -> Opaque {
        let released = || heap_beyond(heap_end().saturating_add_signed(change));
        keeping_pins("sbrk", released, || real(change), mapped)
    }
}

fn unmapped(start: *const c_void, len: usize) -> [(Range<usize>, Keep); 1] {
    [(pages(start, len), Keep::Pages)]
}

fn are_pinned(pages: Range<usize>) -> bool {
    pins::exist()
        && !boundary::is_entered()
        && boundary::contain(|| Ok(pins::are_within(&pages))).unwrap_or(false)
}

/// The mappings of the System V segment that is attached here, which `mprotect` may have split.
fn segment_at(start: *const c_void) -> Vec<(Range<usize>, Keep)> {
    let all = Mapping::list().unwrap_or_default();
    let is_first = |it: &&Mapping| it.range.start == start.addr() && it.is_segment();
    let from_first = all.iter().skip_while(|it| !is_first(it));
    let first = from_first.clone().next();
    let parts = from_first.filter(|it| first.is_some_and(|first| it.continues(first)));
    parts.map(|it| (it.range.clone(), Keep::Pages)).collect()
}

/// The pages that go if the main heap ends here.
fn heap_beyond(end: usize) -> [(Range<usize>, Keep); 1] {
    // Linux refuses an end below the heap's start, although glibc then reports success.
    let keep = Keep::BytesIfDropped;
    [(pages_of(0..end).end..pages_of(0..heap_end()).end, keep)]
}
