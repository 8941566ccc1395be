//! A mapping of ours that holds pages which the program has let go of.
//!
//! It makes its system calls itself. Memory hooks, ours and other libraries', would take libc's
//! functions for the program's own doing.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::ops::Range;
use std::{mem, ptr};

use libc::{MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE, PROT_READ, PROT_WRITE, iovec, syscall};

use crate::mappings::distant_place;

pub(super) struct Aside {
    pub start: usize,
    /// Where the program has or had the pages.
    pub from: Range<usize>,
    is_copy: bool,
}

fn address(result: c_long) -> Option<usize> {
    (result != -1).then_some(result as usize)
}

/// # Safety
/// Nothing may need the pages at `from`, or with `MREMAP_FIXED` those at `to`, to stay there.
unsafe fn remap(from: usize, len: usize, flags: c_int, to: usize) -> Option<usize> {
    let flags = (MREMAP_MAYMOVE | flags) as usize;
    // SAFETY: this function requires that nothing needs the pages which the call takes or replaces.
    address(unsafe { syscall(libc::SYS_mremap, from, len, len, flags, to) })
}

impl Aside {
    /// Takes the pages themselves, and leaves their mapping empty. Linux refuses that for huge pages,
    /// and before 5.13 for any but private anonymous ones.
    ///
    /// # Safety
    /// The range must lie in one mapping, whose content the program is giving up.
    pub unsafe fn take(from: Range<usize>) -> Option<Self> {
        let place = distant_place(from.start);
        Some(Self {
            // SAFETY: the program gives the pages up, and `place` is only a hint.
            start: unsafe { remap(from.start, from.len(), MREMAP_DONTUNMAP, place) }?,
            from,
            is_copy: false,
        })
    }

    pub fn copy(from: Range<usize>) -> Option<Self> {
        let (place, len) = (distant_place(from.start), from.len());
        let rights = (PROT_READ | PROT_WRITE) as usize;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as usize;
        // SAFETY: without `MAP_FIXED` it replaces nothing.
        let start = unsafe { syscall(libc::SYS_mmap, place, len, rights, flags, -1isize, 0usize) };
        let copy = Self {
            start: address(start)?,
            from,
            is_copy: true,
        };
        // SAFETY: the new mapping has room for the range.
        unsafe { copy_through_kernel(copy.from.start, copy.start, len) }.map(|()| copy)
    }

    /// The program's call has failed, so it keeps the pages.
    pub fn put_back(self) {
        let Self { start, from, .. } = &self;
        // SAFETY: no pin knows of this mapping yet, and `from` is the one that it left empty.
        if !self.is_copy && unsafe { remap(*start, from.len(), MREMAP_FIXED, from.start) }.is_some()
        {
            mem::forget(self);
        }
    }

    /// An allocator may have closed the pages before it unmapped them, which a NIC would not notice.
    pub fn open(&self) {
        let (call, start, len) = (libc::SYS_mprotect, self.start, self.from.len());
        // SAFETY: the mapping is ours, and only gains rights.
        let allow = |rights: c_int| unsafe { syscall(call, start, len, rights as usize) } == 0;
        let _ = self.is_copy || allow(PROT_READ | PROT_WRITE) || allow(PROT_READ);
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and the last piece that lay in it has gone.
        unsafe { syscall(libc::SYS_munmap, self.start, self.from.len()) };
    }
}

/// Whether the program has a page in memory at this address.
pub(super) fn is_resident(page: usize) -> bool {
    let mut state = 0u8;
    // SAFETY: for one page the call writes one byte.
    unsafe { syscall(libc::SYS_mincore, page, 1usize, &raw mut state) == 0 && state & 1 != 0 }
}

/// Copies within this process. A page that cannot be read gives `None`, where a plain copy would raise a signal.
///
/// # Safety
/// `to` must start `len` bytes of the caller's own.
unsafe fn copy_through_kernel(from: usize, to: usize, len: usize) -> Option<()> {
    let (mut done, process) = (0, std::process::id() as usize);
    while done < len {
        let [to, from] = [to, from].map(|start| iovec {
            iov_base: ptr::with_exposed_provenance_mut(start + done),
            iov_len: len - done,
        });
        let (call, to, from) = (libc::SYS_process_vm_readv, &raw const to, &raw const from);
        // SAFETY: the call writes only to the `len` bytes at `to`, which this function may overwrite.
        let copied = unsafe { syscall(call, process, to, 1usize, from, 1usize, 0usize) };
        done += address(copied).filter(|&copied| copied != 0)?;
    }
    Some(())
}

/// The word at an address that may not be mapped.
pub fn read_word(at: usize) -> Option<usize> {
    let mut word = 0usize;
    // SAFETY: `word` is ours, and has that size.
    unsafe { copy_through_kernel(at, (&raw mut word).expose_provenance(), size_of::<usize>()) }?;
    Some(word)
}
