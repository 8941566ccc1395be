//! A ring's storage in a sealed file, which has no name and which two processes map.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::{io, slice};

use rustix::mm::{Advice, madvise};
use rxe_rs_os::SharedMemory;
use rxe_rs_transport::tuning::{LONGEST_RUN, RING_BYTES};

use super::ring::{Storage, TRAILER_LEN};

const FILE_LEN: usize = Mapping::CAPACITY + TRAILER_LEN;

pub struct Mapping(SharedMemory);

impl Mapping {
    /// Also returns the file, which the other end opens.
    pub fn create() -> io::Result<(Self, File)> {
        SharedMemory::create("rxe-rs-link", FILE_LEN).map(|(memory, file)| (Self(memory), file))
    }

    pub fn open(file: &File) -> io::Result<Self> {
        SharedMemory::open(file, FILE_LEN).map(Self)
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the mapping starts a page, and has `FILE_LEN` bytes for as long as `self` lives. An
        // `AtomicU64` is valid whatever the other process writes.
        let words: &[AtomicU64; FILE_LEN / size_of::<u64>()] = unsafe { &*self.0.start().cast() };
        &words[offset / size_of::<u64>()]
    }
}

impl Storage for Mapping {
    const CAPACITY: usize = RING_BYTES;
    const STRIDE: usize = LONGEST_RUN;
    const SHORTEST_LAP: usize = 2048;

    #[inline]
    fn load(&self, offset: usize, order: Ordering) -> u64 {
        self.word(offset).load(order)
    }

    #[inline]
    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.word(offset).store(value, order);
    }

    #[inline]
    fn take(&self, offset: usize) -> u64 {
        self.word(offset).swap(0, Ordering::Relaxed)
    }

    #[inline]
    fn fence() {
        fence(Ordering::SeqCst);
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn claim(&self, offset: usize) {
        let line = self.0.start().wrapping_add(offset);
        // SAFETY: a prefetch changes nothing that a program can see, and never faults.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags))
        };
    }

    unsafe fn release(&self) {
        // SAFETY: the records fill whole pages at the mapping's start, and nobody is using them.
        let _ = unsafe { madvise(self.0.start().cast(), Self::CAPACITY, Advice::LinuxRemove) };
    }

    #[inline]
    unsafe fn read(&self, range: Range<usize>, take: impl FnOnce(&[u8])) {
        // SAFETY: the caller keeps the range within the mapping, and the writer out of it until
        // `take` returns.
        take(unsafe { slice::from_raw_parts(self.0.start().add(range.start), range.len()) });
    }

    #[inline]
    unsafe fn write<R>(&self, range: Range<usize>, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        // SAFETY: the caller keeps the range within the mapping, and the reader out of it until
        // `fill` returns.
        fill(unsafe { slice::from_raw_parts_mut(self.0.start().add(range.start), range.len()) })
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::MemfdFlags;

    use super::*;
    use crate::local::ring::{Reader, Writer};

    fn new_writer() -> (Writer<Mapping>, File) {
        let (mapping, file) = Mapping::create().unwrap();
        (Writer::new(mapping), file)
    }

    fn record(number: usize) -> Vec<u8> {
        vec![number as u8; number * 37 % 5000]
    }

    fn write(writer: &mut Writer<Mapping>, bytes: &[u8]) -> bool {
        let copy = |to: &mut [u8]| {
            to.copy_from_slice(bytes);
            Ok::<_, ()>(())
        };
        writer.write(1, bytes.len(), copy).is_some()
    }

    #[test]
    fn records_cross_threads_whole_and_in_order_through_many_laps() {
        const COUNT: usize = 5000;
        let (mut writer, file) = new_writer();
        let mut reader = Reader::new(Mapping::open(&file).unwrap());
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
    fn ring_that_is_kept_empty_touches_few_pages_and_still_holds_its_capacity() {
        let (mut writer, file) = new_writer();
        let mut reader = Reader::new(Mapping::open(&file).unwrap());
        let (mut written, mut read) = (0, 0);
        let mut read_all = |written| {
            reader.read(usize::MAX, |_, bytes| {
                assert_eq!(bytes, record(read));
                read += 1;
            });
            assert_eq!(read, written);
        };
        let used = || rustix::fs::fstat(&file).unwrap().st_blocks as usize * 512;
        while written < 2000 {
            assert!(write(&mut writer, &record(written)));
            written += 1;
            read_all(written);
        }
        assert!(
            used() < Mapping::CAPACITY / 4,
            "{} bytes are in use",
            used()
        );
        // The reader stalls at each distance from the start in turn.
        for quiet in 0..100 {
            let mut held = 0;
            while write(&mut writer, &record(written)) {
                (held, written) = (held + record(written).len(), written + 1);
            }
            assert!(held > Mapping::CAPACITY * 3 / 4, "only {held} bytes fit");
            for _ in 0..400 + quiet {
                read_all(written);
                assert!(write(&mut writer, &record(written)));
                written += 1;
            }
            read_all(written);
        }
    }

    #[test]
    fn sleeping_reader_is_woken_once() {
        let (mut writer, file) = new_writer();
        let reader = Reader::new(Mapping::open(&file).unwrap());
        assert!(!writer.take_wake_request());
        reader.request_wake();
        assert!(write(&mut writer, b"record"));
        assert!(writer.take_wake_request() && !writer.take_wake_request());
        assert!(!reader.is_empty());
    }

    #[test]
    fn file_that_can_shrink_is_refused() {
        let file = File::from(rustix::fs::memfd_create("", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(FILE_LEN as u64).unwrap();
        assert!(Mapping::open(&file).is_err());
    }
}
