//! Registered memory, as the transport reaches it: by key.

use std::ops::Range;

use rxe_rs_packet::{Key, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes};

bitflags::bitflags! {
    /// Rights to memory. Local reading needs none.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1 << 0;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
        const BIND_WINDOW = 1 << 4;
        /// The right to flush to global visibility, which is the only placement that we support.
        const REMOTE_FLUSH = 1 << 8;
    }
}

/// The user of a key. A key works only in its own PD, and a type 2 window's key only on its own QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Domain {
    pub pd: u32,
    pub qpn: Qpn,
}

/// Opens a memory window on a part of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    /// The window's new key, which differs from its last only in the low byte.
    pub key: Key,
    pub region: Key,
    pub address: u64,
    /// A length of 0 closes a type 1 window.
    pub len: u64,
    pub access: Access,
    /// Peers name the window's first byte as 0.
    pub is_zero_based: bool,
}

/// A scatter/gather entry: a range of registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Sge {
    pub address: u64,
    pub len: u32,
    pub key: Key,
}

impl Sge {
    /// Splits `len` bytes off the front, or all that is left.
    pub fn take(&mut self, len: u32) -> Self {
        let len = len.min(self.len);
        let front = Self { len, ..*self };
        self.address = self.address.wrapping_add(len.into());
        self.len -= len;
        front
    }
}

/// The registered memory that holds the payloads of a run, one after another.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub domain: Domain,
    pub range: Sge,
    pub access: Access,
}

/// Why memory could not be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("no region of this protection domain has the key")]
    UnknownKey,
    #[error("the range is not inside the region")]
    OutOfRange,
    #[error("the region does not grant the access")]
    Forbidden,
    #[error("a page of the range is not mapped, or is read-only and write access is asked for")]
    Unmapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    CompareSwap { compare: u64, swap: u64 },
    FetchAdd(u64),
}

/// Registered memory. Each call checks key, range and access anew, as a region can go at any time.
pub trait Memory {
    fn check(&self, domain: Domain, range: Sge, access: Access) -> Result<(), Fault>;
    fn read(&self, domain: Domain, from: Sge, access: Access, to: &mut [u8]) -> Result<(), Fault>;
    fn write(&self, domain: Domain, to: Sge, access: Access, from: &[u8]) -> Result<(), Fault>;
    /// Returns the value that the word had before.
    fn atomic(&self, domain: Domain, target: Sge, atomic: Atomic) -> Result<u64, Fault>;
    fn bind(&mut self, domain: Domain, binding: &Binding) -> Result<(), Fault>;
    /// Closes a type 2 window.
    fn invalidate(&mut self, domain: Domain, key: Key) -> Result<(), Fault>;
}

/// A work request's list of local buffers.
#[derive(Clone, Copy)]
pub(crate) struct Buffers<'a> {
    pub domain: Domain,
    pub sges: &'a [Sge],
}

impl Buffers<'_> {
    pub fn len(self) -> u64 {
        self.sges.iter().map(|sge| u64::from(sge.len)).sum()
    }

    pub fn check_readable(self, memory: &impl Memory) -> Result<(), Fault> {
        let mut used = self.sges.iter().filter(|sge| sge.len != 0);
        used.try_for_each(|&sge| memory.check(self.domain, sge, Access::empty()))
    }

    /// The range from `offset` in the message to the end of the SGE that holds that byte.
    pub fn rest_of_buffer(self, mut offset: u32) -> Option<Sge> {
        self.sges.iter().copied().find_map(|mut sge| {
            offset -= sge.take(offset).len;
            (sge.len != 0).then_some(sge)
        })
    }

    #[inline(always)]
    pub fn gather(self, memory: &impl Memory, offset: u32, to: &mut [u8]) -> Result<(), Fault> {
        self.each_piece(
            offset,
            to.len(),
            #[inline(always)]
            |piece, part| memory.read(self.domain, piece, Access::empty(), &mut to[part]),
        )
    }

    pub fn scatter(self, memory: &impl Memory, offset: u32, from: &[u8]) -> Result<(), Fault> {
        self.each_piece(
            offset,
            from.len(),
            #[inline(always)]
            |piece, part| memory.write(self.domain, piece, Access::LOCAL_WRITE, &from[part]),
        )
    }

    /// Splits `len` bytes from `offset` along the SGEs, and gives `copy` each piece with its range.
    #[inline(always)]
    fn each_piece(
        self,
        mut offset: u32,
        len: usize,
        mut copy: impl FnMut(Sge, Range<usize>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut done = 0;
        let mut sges = self.sges.iter();
        while done != len {
            let mut sge = *sges.next().ok_or(Fault::OutOfRange)?;
            offset -= sge.take(offset).len;
            let piece = sge.take((len - done) as u32);
            if piece.len != 0 {
                copy(piece, done..done + piece.len as usize)?;
                done += piece.len as usize;
            }
        }
        Ok(())
    }
}
