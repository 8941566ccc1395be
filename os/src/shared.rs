//! Memory that other processes map too.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;

use memmap2::{Advice, MmapOptions, MmapRaw};

/// A forked child does not have it.
pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    /// The file must already have its blocks, as a full disk would otherwise raise SIGBUS.
    pub fn map(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        let mapping = MmapOptions::new().offset(offset).len(len).map_raw(file)?;
        mapping.advise(Advice::DontFork)?;
        assert!(mapping.as_ptr().cast::<AtomicU64>().is_aligned());
        Ok(Self(mapping))
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and lives as long as `self`, and any bytes are a word.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}
