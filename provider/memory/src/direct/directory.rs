//! The keys and the connections that a device shows to its neighbours, as words of shared memory.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustc_hash::FxBuildHasher;
use rxe_rs_packet::{Generation, Gid, Key, Mtu, Qpn};
use rxe_rs_transport::{Access, Attributes, DirectRequest, Fault, Progress, Rights, Sge, admit};

use super::cursor::{Cursor, SERIAL_BITS, SERIAL_ONE, Word};
use crate::region::Region;

/// An entry lies in one of this many places. If all are taken, its key or QP is reached by packets.
const CHOICES: usize = 4;

/// An entry fills a cache line. Its first word, the tag, holds a serial number above the key or QP
/// number. That key or number is 0 while the entry is free.
pub type Entry<W> = [W; 8];
const IS_FILLING: u64 = 1 << 32;

/// The words of a connection's entry after its tag.
const CURSOR: [usize; 2] = [1, 2];
const ENDS: usize = 3;
const TERMS: usize = 4;
/// A connection's terms hold its PD and its access rights, and these flags above them.
const TAKES_FETCHES: u64 = 1 << 61;
const AWAITS_PACKET: u64 = 1 << 62;
/// A region's terms have this flag above its PD and its access rights.
const IS_ON_DEMAND: u64 = 1 << 63;

/// An RC QP's responder, as far as one-sided requests depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    ends: u64,
    terms: u64,
}

/// Hashes the addresses, QP number and MTU, on which both ends must agree just as for packets.
fn ends(responder: Gid, requester: (Gid, Qpn), mtu: Mtu) -> u64 {
    FxBuildHasher.hash_one((responder, requester, mtu.bytes()))
}

fn terms(pd: u32, access: Access) -> u64 {
    u64::from(access.bits()) << 32 | u64::from(pd)
}

fn read_terms(word: u64) -> (u32, Access) {
    (word as u32, Access::from_bits_truncate((word >> 32) as u32))
}

impl Connection {
    /// `awaits_packet` says that the peer's first request must raise an event, which takes a packet.
    pub fn new(attributes: &Attributes, pd: u32, awaits_packet: bool) -> Self {
        let rights = Rights::of(attributes);
        let requester = (attributes.path.destination, attributes.dest_qp);
        Self {
            ends: ends(attributes.path.source, requester, attributes.mtu),
            terms: terms(pd, rights.access)
                | (TAKES_FETCHES * u64::from(rights.takes_fetches))
                | (AWAITS_PACKET * u64::from(awaits_packet)),
        }
    }
}

/// The index of a connection's entry in the directory.
#[derive(Clone, Copy, Debug)]
pub struct EntryIndex(u32);

/// Names one stay of a region in the directory, during which its pages and its rights do not change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Showing {
    /// Each entry counts its own serial numbers, so a key may get the same tag in another entry.
    entry: usize,
    tag: u64,
}

/// Where the bytes of an admitted request lie in the target.
pub struct Admitted<'a, W> {
    pub cursor: Cursor<'a, W>,
    pub start: usize,
    pub region: Region,
    pub showing: Showing,
}

pub struct Directory<'a, W> {
    pub keys: &'a [Entry<W>],
    pub connections: &'a [Entry<W>],
}

/// The entries in which a key or QP number may lie. Its low bits are random, so it needs no hash.
#[inline]
fn places<W>(table: &[Entry<W>], id: u32) -> Range<usize> {
    let first = id as usize * CHOICES % table.len();
    first..table.len().min(first + CHOICES)
}

/// Finds an id's entry and tag. Words read from the entry are valid only if the tag stays the same.
#[inline]
fn find<W: Word>(table: &[Entry<W>], id: u32) -> Option<(&Entry<W>, u64)> {
    let mut tagged = (table[places(table, id)].iter()).map(|it| (it, it[0].load(Acquire)));
    tagged.find(|&(_, tag)| tag as u32 == id && id != 0)
}

/// Takes a free entry for `id`, and returns its index. `fill` gets the entry and its new tag.
fn insert<W: Word>(table: &[Entry<W>], id: u32, fill: impl Fn(&Entry<W>, u64)) -> Option<usize> {
    let reserve = |tag| (tag & !SERIAL_BITS == 0).then_some(tag | IS_FILLING);
    let (place, before) =
        places(table, id).find_map(|at| Some((at, table[at][0].update(reserve)?)))?;
    let tag = before.wrapping_add(SERIAL_ONE) | u64::from(id);
    // A reader that sees any of the new words must also see that the old tag has gone.
    W::fence(Release);
    fill(&table[place], tag);
    table[place][0].store(tag, Release);
    Some(place)
}

fn remove<W: Word>(entry: &Entry<W>) {
    entry[0].store(entry[0].load(Relaxed) & SERIAL_BITS, Release);
}

#[inline]
fn cursor_of<W: Word>(entry: &Entry<W>, tag: u64) -> Cursor<'_, W> {
    Cursor::new(CURSOR.map(|index| &entry[index]), tag)
}

/// The target's side. A right that it takes away is gone only once the announced copies have ended.
impl<'a, W: Word> Directory<'a, W> {
    pub fn show_region(&self, key: Key, region: &Region) {
        let terms =
            terms(region.pd, region.access) | (IS_ON_DEMAND * u64::from(region.is_on_demand));
        insert(self.keys, key.0, |entry, _| {
            let words = [terms, region.start as u64, region.len, region.iova];
            (entry[1..].iter().zip(words)).for_each(|(word, value)| word.store(value, Relaxed));
        });
    }

    pub fn hide_region(&self, key: Key) {
        find(self.keys, key.0).inspect(|(entry, _)| remove(entry));
    }

    pub fn list(&self, qpn: Qpn, connection: Connection, progress: Progress) -> Option<EntryIndex> {
        let place = insert(self.connections, qpn.get(), |entry, tag| {
            entry[ENDS].store(connection.ends, Relaxed);
            entry[TERMS].store(connection.terms, Relaxed);
            cursor_of(entry, tag).set(Generation::NONE, progress);
        });
        Some(EntryIndex(place? as u32))
    }

    /// Stores a connection's new terms, and returns whether they take a right away.
    pub fn update(&self, EntryIndex(place): EntryIndex, connection: Connection) -> bool {
        let terms = &self.connections[place as usize][TERMS];
        let lost = terms.load(Relaxed) & !connection.terms & !AWAITS_PACKET;
        terms.store(connection.terms, Release);
        lost != 0
    }

    pub fn unlist(&self, EntryIndex(place): EntryIndex) {
        remove(&self.connections[place as usize]);
    }

    #[inline]
    pub fn cursor(&self, EntryIndex(place): EntryIndex) -> Cursor<'a, W> {
        let entry = &self.connections[place as usize];
        cursor_of(entry, entry[0].load(Relaxed))
    }
}

/// The requester's side.
impl<'a, W: Word> Directory<'a, W> {
    /// The cursor and the terms of our QP's peer, if that peer is connected to our QP in turn.
    #[inline]
    pub fn responder(&self, qpn: Qpn, ours: &Attributes) -> Option<(Cursor<'a, W>, u64)> {
        let (entry, tag) = find(self.connections, ours.dest_qp.get())?;
        let [found, terms] = [ENDS, TERMS].map(|index| entry[index].load(Relaxed));
        W::fence(Acquire);
        let is_ours = found == ends(ours.path.destination, (ours.path.source, qpn), ours.mtu);
        (is_ours && entry[0].load(Relaxed) == tag).then(|| (cursor_of(entry, tag), terms))
    }

    #[inline]
    fn region(&self, key: Key) -> Option<(Region, Showing)> {
        let (entry, tag) = find(self.keys, key.0)?;
        let [terms, start, len, iova] = std::array::from_fn(|index| entry[1 + index].load(Relaxed));
        W::fence(Acquire);
        let ((pd, access), start) = (read_terms(terms), start as usize);
        let region = Region {
            pd,
            start,
            len,
            iova,
            access,
            is_on_demand: terms & IS_ON_DEMAND != 0,
        };
        let showing = Showing {
            entry: entry.as_ptr().addr(),
            tag,
        };
        (entry[0].load(Relaxed) == tag).then_some((region, showing))
    }

    /// Checks a request as the responder would. The result is valid only while the copy is announced.
    #[inline]
    pub fn admit(&self, request: &DirectRequest) -> Option<Admitted<'a, W>> {
        let (cursor, terms) = self.responder(request.domain.qpn, request.attributes)?;
        let ((pd, access), takes_fetches) = (read_terms(terms), terms & TAKES_FETCHES != 0);
        let locate = |range: Sge, access| {
            let found = self.region(range.key).filter(|(region, _)| region.pd == pd);
            let (region, showing) = found.ok_or(Fault::UnknownKey)?;
            Ok((region.locate(range, access)?.addr(), region, showing))
        };
        let rights = Rights {
            access,
            takes_fetches,
        };
        let (start, region, showing) =
            admit(rights, request.operation, request.remote, locate).ok()??;
        // Only a packet wakes the target to raise the event for its first request.
        let is_next = cursor.is_at(request.generation, request.psn)
            && (terms & AWAITS_PACKET == 0 || request.follows_packets);
        is_next.then_some(Admitted {
            cursor,
            start,
            region,
            showing,
        })
    }
}
