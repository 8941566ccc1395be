//! A queue of records in memory that two processes share: one writes, and the other reads.
//!
//! A record's first word is zero until the record is whole, so a reader that waits looks at one
//! cache line, and it is the line that the data comes in.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use rustix::fs::{MemfdFlags, SealFlags};
use rxe_rs_packet::Bth;

use crate::system::SharedMemory;

pub(crate) const CAPACITY: usize = 1 << 20;
const WORD: usize = size_of::<u64>();
const CACHE_LINE: usize = 64;
/// After the records, and far enough apart that no prefetch pairs them.
const READ_POSITION: usize = CAPACITY;
const WANTS_BELL: usize = CAPACITY + 4 * CACHE_LINE;
const FILE_LEN: usize = CAPACITY + 8 * CACHE_LINE;
/// The kind of a record that takes up the rest of the ring.
const FILLER: u32 = u32::MAX;

/// Where a record's bytes start. In a long one the payload then starts a cache line, which copies
/// a tenth faster.
fn lead(len: usize) -> usize {
    if len < 1024 {
        WORD
    } else {
        CACHE_LINE - Bth::LEN
    }
}

fn space_for(len: usize) -> usize {
    (lead(len) + len).next_multiple_of(CACHE_LINE)
}

struct Ring {
    memory: SharedMemory,
    /// Bytes since the start, of which this end has written or read all.
    position: usize,
}

impl Ring {
    fn map(file: &File) -> io::Result<Self> {
        let memory = SharedMemory::map(file, 0, FILE_LEN)?;
        Ok(Self {
            memory,
            position: 0,
        })
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        &self.memory.words()[offset / WORD]
    }

    #[inline]
    fn header(&self) -> &AtomicU64 {
        self.word(self.position % CAPACITY)
    }

    /// Where the current record ends.
    #[inline]
    fn after(&self, kind: u32, len: usize) -> usize {
        match kind {
            FILLER => (self.position + 1).next_multiple_of(CAPACITY),
            _ => self.position + space_for(len),
        }
    }

    /// The place of the current record's `len` bytes, if they end inside the ring.
    #[inline]
    fn body(&self, len: usize) -> Option<*mut [u8]> {
        let start = self.position % CAPACITY + lead(len);
        let first = self.memory.start().wrapping_add(start);
        (start + len <= CAPACITY).then_some(std::ptr::slice_from_raw_parts_mut(first, len))
    }
}

pub(super) struct Writer {
    ring: Ring,
    /// Where the reader was when we last looked.
    read_position: usize,
}

impl Writer {
    /// The file is for the reader.
    pub fn create() -> io::Result<(Self, File)> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(rustix::fs::memfd_create("rxe-rs-link", flags)?);
        file.set_len(FILE_LEN as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        let writer = Self {
            ring: Ring::map(&file)?,
            read_position: 0,
        };
        Ok((writer, file))
    }

    /// Whether a record of `len` bytes fits, even after a filler, with the header after it.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        let needs = self.ring.position + 2 * space_for(len) + CACHE_LINE;
        if needs.wrapping_sub(self.read_position) > CAPACITY {
            self.read_position = self.ring.word(READ_POSITION).load(Acquire) as usize;
        }
        needs.wrapping_sub(self.read_position) <= CAPACITY
    }

    /// Returns `None` if there is no room. Nothing is written if `fill` fails. `kind` is not 0.
    #[inline]
    pub fn write<E>(
        &mut self,
        kind: u32,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        if !self.has_room(len) {
            return None;
        }
        if self.ring.body(len).is_none() {
            self.publish(FILLER, 0);
        }
        // SAFETY: the place is inside the mapping. The reader is done with it, and does not
        // return to it before it is published.
        let body = unsafe { &mut *self.ring.body(len)? };
        Some(fill(body).map(|()| self.publish(kind, len)))
    }

    #[inline]
    fn publish(&mut self, kind: u32, len: usize) {
        let next = self.ring.after(kind, len);
        self.ring.word(next % CAPACITY).store(0, Relaxed);
        (self.ring.header()).store(u64::from(kind) << 32 | len as u64, Release);
        self.ring.position = next;
    }

    /// Call it after writing. Returns whether the reader sleeps, and must be woken.
    #[inline]
    pub fn take_bell_request(&self) -> bool {
        fence(SeqCst);
        let request = self.ring.word(WANTS_BELL);
        request.load(Relaxed) != 0 && request.swap(0, Relaxed) != 0
    }

    pub fn read_position(&self) -> usize {
        self.read_position
    }
}

pub(super) struct Reader(Ring);

impl Reader {
    /// A file that could shrink under us is refused.
    pub fn open(file: &File) -> io::Result<Self> {
        let is_ring = rustix::fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            && file.metadata()?.len() == FILE_LEN as u64;
        is_ring.then_some(()).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self(Ring::map(file)?))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.header().load(Relaxed) == 0
    }

    /// Passes on records until there are no more, or about `most_bytes` of them have gone.
    #[inline]
    pub fn read(&mut self, most_bytes: usize, mut take: impl FnMut(u32, &[u8])) {
        let start = self.0.position;
        while self.0.position - start < most_bytes {
            let header = self.0.header().load(Acquire);
            let (kind, len) = ((header >> 32) as u32, header as u32 as usize);
            let Some(body) = self.0.body(len).filter(|_| header != 0) else {
                break;
            };
            if kind != FILLER {
                // SAFETY: the place is inside the mapping, and the writer, which is a process of
                // our own user, leaves it alone until we publish a later position.
                take(kind, unsafe { &*body });
            }
            self.0.position = self.0.after(kind, len);
        }
        if self.0.position != start {
            (self.0.word(READ_POSITION)).store(self.0.position as u64, Release);
        }
    }

    /// If the ring is empty after this, it is safe to sleep: any later record brings a bell.
    pub fn request_bell(&self) {
        self.0.word(WANTS_BELL).store(1, Relaxed);
        fence(SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(number: usize) -> Vec<u8> {
        vec![number as u8; number * 37 % 5000]
    }

    fn write(writer: &mut Writer, bytes: &[u8]) -> bool {
        let copy = |to: &mut [u8]| {
            to.copy_from_slice(bytes);
            Ok::<_, ()>(())
        };
        writer.write(1, bytes.len(), copy).is_some()
    }

    #[test]
    fn records_cross_threads_whole_and_in_order_through_many_laps() {
        const COUNT: usize = 5000;
        let (mut writer, file) = Writer::create().unwrap();
        let mut reader = Reader::open(&file).unwrap();
        std::thread::spawn(move || {
            for number in 0..COUNT {
                while !write(&mut writer, &record(number)) {
                    std::thread::yield_now();
                }
            }
        });
        let mut next = 0;
        while next < COUNT {
            reader.read(10_000, |_, bytes| {
                assert_eq!(bytes, record(next));
                next += 1;
            });
        }
        assert!(reader.is_empty());
    }

    #[test]
    fn sleeping_reader_gets_one_bell() {
        let (mut writer, file) = Writer::create().unwrap();
        let reader = Reader::open(&file).unwrap();
        assert!(!writer.take_bell_request());
        reader.request_bell();
        assert!(write(&mut writer, b"news"));
        assert!(writer.take_bell_request() && !writer.take_bell_request());
        assert!(!reader.is_empty());
    }

    #[test]
    fn file_that_can_shrink_is_refused() {
        let file = File::from(rustix::fs::memfd_create("", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(FILE_LEN as u64).unwrap();
        assert!(Reader::open(&file).is_err());
    }
}
