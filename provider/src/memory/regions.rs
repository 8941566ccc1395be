//! The table of keys, which every access to the program's memory goes through.

#![allow(unsafe_code)]

use std::collections::hash_map::Entry;
use std::ptr;

use rustc_hash::FxHashMap;
use rxe_rs_packet::Key;
use rxe_rs_transport::{Access, Atomic, Domain, Fault, Memory, Sge};

use super::guard;
use crate::{Error, limits, system};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub domain: Domain,
    pub start: usize,
    pub len: u64,
    /// The address by which work requests name `start`.
    pub iova: u64,
    pub access: Access,
}

#[derive(Debug, Default)]
pub(crate) struct Regions(FxHashMap<Key, Region>);

impl Regions {
    /// Keys are random, so a stale or guessed one is very unlikely to work.
    ///
    /// # Safety
    /// Until it is removed, whatever is mapped in the region must be the device's to use.
    pub unsafe fn insert(&mut self, region: Region) -> Result<Key, Error> {
        limits::check_room("MRs", self.0.len(), limits::MRS)?;
        loop {
            let key = Key(system::random());
            // Small numbers and all ones are what an unset key holds.
            let is_plausible = (0x1_0000..u32::MAX).contains(&key.0);
            if is_plausible && let Entry::Vacant(entry) = self.0.entry(key) {
                entry.insert(region);
                return Ok(key);
            }
        }
    }

    pub fn remove(&mut self, key: Key) {
        self.0.remove(&key);
    }

    #[inline]
    fn locate(&self, domain: Domain, range: Sge, access: Access) -> Result<*mut u8, Fault> {
        let region = self
            .0
            .get(&range.key)
            .filter(|region| region.domain == domain)
            .ok_or(Fault::UnknownKey)?;
        let offset = range.address.wrapping_sub(region.iova);
        if offset > region.len || u64::from(range.len) > region.len - offset {
            return Err(Fault::OutOfRange);
        }
        if !region.access.contains(access) {
            return Err(Fault::Forbidden);
        }
        Ok(ptr::with_exposed_provenance_mut(
            region.start + offset as usize,
        ))
    }
}

impl Memory for Regions {
    #[inline]
    fn check(&self, domain: Domain, range: Sge, access: Access) -> Result<(), Fault> {
        self.locate(domain, range, access).map(drop)
    }

    #[inline]
    fn read(&self, domain: Domain, from: Sge, access: Access, to: &mut [u8]) -> Result<(), Fault> {
        let source = self.locate(domain, from, access)?;
        // SAFETY: `from.len` bytes lie in a region.
        unsafe { guard::read(source, &mut to[..from.len as usize]) }
    }

    #[inline]
    fn write(&self, domain: Domain, to: Sge, access: Access, from: &[u8]) -> Result<(), Fault> {
        let target = self.locate(domain, to, access)?;
        // SAFETY: `to.len` bytes lie in a region that grants the write.
        unsafe { guard::write(target, &from[..to.len as usize]) }
    }

    fn atomic(&self, domain: Domain, target: Sge, atomic: Atomic) -> Result<u64, Fault> {
        let target = Sge {
            len: size_of::<u64>() as u32,
            ..target
        };
        let word = self
            .locate(domain, target, Access::REMOTE_ATOMIC)?
            .cast::<u64>();
        if !word.is_aligned() {
            return Err(Fault::Forbidden);
        }
        // SAFETY: the word is aligned, and lies in a region that grants atomics.
        unsafe { guard::atomic(word, atomic) }
    }
}
