//! The page that each of a neighbour's copies touches first.
//!
//! It lies at a random address. So a copy also fails there if the process has called `exec`, or
//! if another has its number by now.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::{io, ptr};

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use rustix::param::page_size;
use rxe_rs_os as os;

/// A page serves again only after this many visitors have been turned away.
const PAGES: usize = 1024;

pub struct Gate {
    start: usize,
    open_page: usize,
}

impl Gate {
    pub fn new() -> io::Result<Self> {
        // Programs and their libraries lie far above this.
        let wish = (1 << 44) + ((os::random() as usize) << 12);
        let (wish, flags) = (ptr::without_provenance_mut(wish), MapFlags::PRIVATE);
        // SAFETY: without `MAP_FIXED` no mapping is replaced.
        let start =
            unsafe { mm::mmap_anonymous(wish, PAGES * page_size(), ProtFlags::empty(), flags)? };
        let gate = Self {
            start: start.addr(),
            open_page: 0,
        };
        gate.protect(MprotectFlags::READ | MprotectFlags::WRITE)?;
        Ok(gate)
    }

    pub fn address(&self) -> usize {
        self.start + self.open_page * page_size()
    }

    fn page(&self) -> *mut c_void {
        ptr::without_provenance_mut(self.address())
    }

    fn protect(&self, rights: MprotectFlags) -> io::Result<()> {
        // SAFETY: the page is ours, and nothing in this process reads or writes it.
        unsafe { mm::mprotect(self.page(), page_size(), rights) }.map_err(io::Error::from)
    }

    /// No copy that was told the old address can start after this.
    pub fn replace(&mut self) {
        // This joins three mappings, and so cannot meet the limit on their number.
        let _ = self.protect(MprotectFlags::empty());
        self.open_page = (self.open_page + 1) % PAGES;
        // If it stays shut, neighbours send packets.
        let _ = self.protect(MprotectFlags::READ | MprotectFlags::WRITE);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing in this process reads or writes it.
        let _ = unsafe { mm::munmap(ptr::without_provenance_mut(self.start), PAGES * page_size()) };
    }
}
