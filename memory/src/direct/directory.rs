//! What a device shows to its neighbours, as words of shared memory.
//!
//! Other releases read it too. One that changes the layout must change [`FILE_NAME`].

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rxe_rs_os::SharedMemory;
use rxe_rs_packet::{Gid, Mtu, Qpn};
use rxe_rs_transport::Access;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::region::Region;

pub const FILE_NAME: &str = "rxe-rs-directory-1";
/// Of each table. What finds no place is reached by packets.
const ENTRIES: usize = 1 << 14;
/// An entry lies in one of this many places.
const CHOICES: usize = 4;
/// Where each part starts, in entries.
const SERVED: usize = 2;
const VISITS: usize = 8;
const KEYS: usize = 128;
const CONNECTIONS: usize = KEYS + ENTRIES;
pub const FILE_LEN: usize = (CONNECTIONS + ENTRIES) * size_of::<Entry>();

/// A cache line. In a table, its first word is 0 or has a serial number above the key or QP number.
pub type Entry = [AtomicU64; 8];

/// A connection's second word has that serial number too, above these flags and the next PSN.
pub const IS_RESPONDING: u64 = 1 << 24;
pub const IS_VISITED: u64 = 1 << 25;
pub const PSN_BITS: u64 = 0xff_ffff;
pub const SERIAL_BITS: u64 = !0 << 32;

/// How a neighbour finds the directory. Opening it takes no help from its owner.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Invitation {
    pub(super) nonce: u64,
    pub(super) pid_namespace: u64,
    pub(super) process: u32,
    pub(super) descriptor: u32,
    /// Counters are kept for each interface and lane.
    pub ifindex: u32,
    pub lane: u32,
}

/// What neighbours have done in a lane's place: packets and bytes received, and then those sent.
pub type Served = [u64; 4];

/// An RC QP's responder, as far as one-sided requests depend on it.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub address: Gid,
    pub peer: (Gid, Qpn),
    pub mtu: Mtu,
    pub pd: u32,
    pub access: Access,
    /// Its first packet raises an event.
    pub wants_packet: bool,
}

const WANTS_PACKET: u64 = 1 << 63;

impl Connection {
    /// The first five must be what the requester takes them to be.
    pub(super) fn words(&self) -> [u64; 6] {
        let addresses: [u64; 4] = zerocopy::transmute!([self.address.0, self.peer.0.0]);
        let [a, b, c, d] = addresses;
        let ends = (self.mtu.bytes() as u64) << 32 | u64::from(self.peer.1.get());
        let terms = u64::from(self.access.bits()) << 32 | u64::from(self.pd);
        let flags = WANTS_PACKET * u64::from(self.wants_packet);
        [a, b, c, d, ends, terms | flags]
    }

    /// Takes the terms that an entry shows, if that is of the same connection.
    pub(super) fn read(self, entry: &Entry) -> Option<Self> {
        let found: [u64; 6] = std::array::from_fn(|index| entry[2 + index].load(Relaxed));
        (found[..5] == self.words()[..5]).then(|| Self {
            pd: found[5] as u32,
            access: Access::from_bits_truncate((found[5] >> 32) as u32),
            wants_packet: found[5] & WANTS_PACKET != 0,
            ..self
        })
    }
}

pub fn region_words(region: &Region) -> [u64; 4] {
    let terms = u64::from(region.access.bits()) << 32 | u64::from(region.pd);
    [terms, region.start as u64, region.len, region.iova]
}

pub fn read_region(entry: &Entry) -> Region {
    let [terms, start, len, iova] = std::array::from_fn(|index| entry[1 + index].load(Relaxed));
    Region {
        pd: terms as u32,
        access: Access::from_bits_truncate((terms >> 32) as u32),
        start: start as usize,
        len,
        iova,
        is_on_demand: false,
    }
}

/// One slot's request that is under way.
pub struct Visit<'a> {
    /// 0, or a serial number above the visiting thread's.
    pub ticket: &'a AtomicU64,
    /// The QP number above the key.
    pub subject: &'a AtomicU64,
}

pub struct Directory(pub SharedMemory);

impl Directory {
    #[inline]
    fn entries(&self) -> &[Entry] {
        self.0.words().as_chunks().0
    }

    pub fn nonce(&self) -> &AtomicU64 {
        &self.entries()[0][0]
    }

    pub fn gate(&self) -> &AtomicU64 {
        &self.entries()[0][1]
    }

    /// While it is not 0, no visit starts.
    pub fn pauses(&self) -> &AtomicU64 {
        &self.entries()[0][2]
    }

    /// The slot of a visitor that is within an atomic, above the count of the owner's threads that are.
    pub fn atomics(&self) -> &AtomicU64 {
        &self.entries()[1][0]
    }

    pub fn served(&self, lane: usize) -> &[AtomicU64] {
        &self.entries()[SERVED + lane % (VISITS - SERVED)][..size_of::<Served>() / 8]
    }

    #[inline]
    pub fn visit(&self, slot: u8) -> Visit<'_> {
        let words = &self.entries()[VISITS..KEYS].as_flattened()[2 * usize::from(slot)..];
        Visit {
            ticket: &words[0],
            subject: &words[1],
        }
    }

    #[inline]
    pub fn keys(&self) -> Table<'_> {
        Table(&self.entries()[KEYS..CONNECTIONS])
    }

    #[inline]
    pub fn connections(&self) -> Table<'_> {
        Table(&self.entries()[CONNECTIONS..])
    }
}

#[derive(Clone, Copy)]
pub struct Table<'a>(pub &'a [Entry]);

impl<'a> Table<'a> {
    /// The low bits of keys and of QP numbers are random.
    #[inline]
    fn places(id: u32) -> std::ops::Range<usize> {
        let first = id as usize * CHOICES % ENTRIES;
        first..first + CHOICES
    }

    /// The entry with its first word. What is read from it holds only if that stays the same.
    #[inline]
    pub fn find(self, id: u32) -> Option<(&'a Entry, u64)> {
        let entries = self.0[Self::places(id)].iter();
        (entries.map(|entry| (entry, entry[0].load(Acquire))))
            .find(|&(_, tag)| tag as u32 == id && id != 0)
    }

    /// Returns its place. `serial` is in the upper half, and is not 0.
    pub fn insert(self, id: u32, serial: u64, words: impl Iterator<Item = u64>) -> Option<usize> {
        let reserve = |entry: &Entry| entry[0].compare_exchange(0, serial, Acquire, Relaxed);
        let place = Self::places(id).find(|&place| reserve(&self.0[place]).is_ok())?;
        let entry = &self.0[place];
        (entry[1..].iter().zip(words)).for_each(|(word, value)| word.store(value, Release));
        entry[0].store(serial | u64::from(id), Release);
        Some(place)
    }
}
