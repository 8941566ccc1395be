//! Memory regions.

#![allow(unsafe_code)]

use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};
use rxe_rs_packet::Key;
use rxe_rs_transport::{Access, Fault, Memory, Remote, Sge};

use super::pd::Pd;
use crate::memory::{self, Region};
use crate::{Error, ProtectionDomain};

/// Once it is dropped, the device no longer touches its memory.
pub struct MemoryRegion {
    pd: Arc<Pd>,
    key: Key,
    iova: u64,
    /// The memory of [`ProtectionDomain::alloc_mr`].
    _pages: Option<MmapRaw>,
}

impl ProtectionDomain {
    /// A zeroed region that owns its memory. Its addresses start at 0.
    pub fn alloc_mr(&self, len: usize, access: Access) -> Result<MemoryRegion, Error> {
        let pages = MmapRaw::from(MmapMut::map_anon(len)?);
        // SAFETY: the region owns the pages, and no reference to them is ever made.
        let mut region = unsafe { self.register(pages.as_mut_ptr(), len, 0, access)? };
        region._pages = Some(pages);
        Ok(region)
    }

    /// Registers the caller's memory, which work requests then name from `iova` on.
    ///
    /// # Safety
    /// While the region lives, the device may at any time read what is mapped in the range, and
    /// write it if `access` allows. The range may be unmapped, but not put to another use.
    pub unsafe fn register(
        &self,
        start: *mut u8,
        len: usize,
        iova: u64,
        access: Access,
    ) -> Result<MemoryRegion, Error> {
        let writable = access.contains(Access::LOCAL_WRITE);
        if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC) && !writable {
            return Err(Error::RemoteWithoutLocalWrite);
        }
        let start = start.expose_provenance();
        if start.checked_add(len).is_none() || iova.checked_add(len as u64).is_none() {
            return Err(Error::WrapsAround);
        }
        let machine = rustix::system::sysinfo();
        if len as u64 > machine.totalram * u64::from(machine.mem_unit) {
            return Err(Error::LargerThanMemory(len));
        }
        let region = Region {
            domain: self.0.domain,
            start,
            len: len as u64,
            iova,
            access,
        };
        // SAFETY: the caller gives the range to the device until the region is dropped.
        let key = unsafe {
            memory::probe(start, len, writable)?;
            self.context()
                .device()
                .driver()
                .lock_quietly()?
                .resources
                .regions
                .insert(region)?
        };
        Ok(MemoryRegion {
            pd: self.0.clone(),
            key,
            iova,
            _pages: None,
        })
    }
}

impl MemoryRegion {
    /// It serves as both lkey and rkey.
    pub fn key(&self) -> Key {
        self.key
    }

    pub fn sge(&self, offset: u64, len: u32) -> Sge {
        Sge {
            address: self.iova.wrapping_add(offset),
            len,
            key: self.key,
        }
    }

    /// How a peer names the byte at `offset`.
    pub fn remote(&self, offset: u64) -> Remote {
        Remote {
            address: self.iova.wrapping_add(offset),
            key: self.key,
        }
    }

    /// Copies out of the region, between two turns of the device.
    pub fn read(&self, offset: u64, to: &mut [u8]) -> Result<(), Error> {
        let from = self.sge(offset, to.len().try_into().map_err(|_| Fault::OutOfRange)?);
        let engine = self.pd.context.device().driver().lock_quietly()?;
        Ok(engine
            .resources
            .regions
            .read(self.pd.domain, from, Access::empty(), to)?)
    }

    /// Copies into a region that has local write access, between two turns of the device.
    pub fn write(&self, offset: u64, from: &[u8]) -> Result<(), Error> {
        let to = self.sge(
            offset,
            from.len().try_into().map_err(|_| Fault::OutOfRange)?,
        );
        let engine = self.pd.context.device().driver().lock_quietly()?;
        Ok(engine
            .resources
            .regions
            .write(self.pd.domain, to, Access::LOCAL_WRITE, from)?)
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        if let Ok(mut engine) = self.pd.context.device().driver().lock_quietly() {
            engine.resources.regions.remove(self.key);
        }
    }
}
