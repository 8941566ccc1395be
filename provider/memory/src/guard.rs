//! Copies that turn SIGSEGV and SIGBUS into errors. Every other fault goes to the program.
//!
//! The program may write its memory at any time, so no Rust reference to it is ever formed.

#![allow(unsafe_code)]

mod handler;
mod landing;
#[cfg(target_arch = "x86_64")]
mod summing;

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};
use std::{io, ptr, slice};

use rxe_rs_packet::Bth;
use rxe_rs_packet::icrc::{self, PayloadSum};
use rxe_rs_transport::{Atomic, Fault};

pub use handler::{adopt_fault_action, exchange_fault_action, guards_against};
pub use landing::change_signal_mask;
use landing::{forget_signal_mask, guarded};

/// The kernel holds off every `mmap` of the process while it populates, so each call is kept short.
const POPULATE_BYTES: usize = 2 << 20;

/// Faults in each page of a new region, as pinning would, and readies the guard.
///
/// # Safety
/// The device must be allowed to read whatever is mapped in the range, and to write it if `writable`.
pub unsafe fn probe(start: usize, len: usize, writable: bool) -> Result<(), Fault> {
    handler::install();
    let end = start.checked_add(len).ok_or(Fault::Unmapped)?;
    for from in (start..end).step_by(POPULATE_BYTES) {
        let len = POPULATE_BYTES.min(end - from);
        match populate(from, len, writable).map_err(|error| error.raw_os_error()) {
            Ok(()) => {}
            Err(Some(libc::ENOMEM | libc::EFAULT)) => return Err(Fault::Unmapped),
            // A kernel before 5.14, a device's mapping and a lack of rights all give EINVAL.
            // SAFETY: `from..end` is a part of the range that our contract lets the device touch.
            Err(_) => return unsafe { touch_pages(from, end, writable) },
        }
    }
    Ok(())
}

/// Fails if the range has a hole, as far as the kernel can tell that without a signal.
pub(super) fn fault_in(start: usize, len: usize, writable: bool) -> Result<(), Fault> {
    match populate(start, len, writable).map_err(|error| error.raw_os_error()) {
        Err(Some(libc::ENOMEM | libc::EFAULT)) => Err(Fault::Unmapped),
        _ => Ok(()),
    }
}

fn populate(start: usize, len: usize, writable: bool) -> io::Result<()> {
    let advice = match writable {
        true => libc::MADV_POPULATE_WRITE,
        false => libc::MADV_POPULATE_READ,
    };
    let offset = start % rustix::param::page_size();
    let page = ptr::without_provenance_mut(start - offset);
    // SAFETY: this advice changes no byte and no mapping.
    match unsafe { libc::madvise(page, offset + len, advice) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// # Safety
/// The device must be allowed to read whatever is mapped in the range, and to write it if `writable`.
unsafe fn touch_pages(start: usize, end: usize, writable: bool) -> Result<(), Fault> {
    // The shim misses some changes of the signal mask, and registration has the time to check anew.
    forget_signal_mask();
    let page = rustix::param::page_size();
    guarded(start, end - start, || {
        let mut address = start;
        while address < end {
            let byte = ptr::with_exposed_provenance_mut::<u8>(address);
            // SAFETY: a fault is caught, and the exchange changes nothing, even in a race.
            unsafe {
                let value = byte.read_volatile();
                if writable {
                    let _ =
                        AtomicU8::from_ptr(byte).compare_exchange(value, value, Relaxed, Relaxed);
                }
            }
            address = (address | (page - 1)).saturating_add(1);
        }
    })
}

/// # Safety
/// `from` must start `to.len()` bytes of a registered region.
#[inline]
pub(super) unsafe fn read(from: *const u8, to: &mut [u8]) -> Result<(), Fault> {
    let (to, len) = (to.as_mut_ptr(), to.len());
    // SAFETY: `from` starts `len` bytes of a region by our contract, `to` is borrowed exclusively and
    // so does not overlap them, and the guard catches a fault on an unmapped page.
    guarded(from.addr(), len, || unsafe {
        ptr::copy_nonoverlapping(from, to, len)
    })
}

/// Runs a copy of `len` bytes in which either side may fault. It readies the guard too, since a
/// program that posts only inline data need not have registered anything.
#[inline]
pub(super) fn between<T>(
    from: usize,
    to: usize,
    len: usize,
    copy: impl FnOnce() -> T + Copy,
) -> Result<T, Fault> {
    handler::install();
    landing::also_guarding(from, || guarded(to, len, copy))
}

/// A function that copies a payload, and sums it for the ICRC in the same pass.
///
/// # Safety
/// Both pointers must start `len` bytes that do not overlap, and `len` must be a multiple of
/// [`PayloadSum::BLOCK`].
type Copier = unsafe fn(from: *const u8, to: *mut u8, len: usize) -> Option<PayloadSum>;

/// The widest copier that this CPU can run, if it has one and `len` suits it.
#[inline]
fn copier_for(len: usize) -> Option<Copier> {
    #[cfg(target_arch = "x86_64")]
    let widest = summing::copiers().next();
    #[cfg(not(target_arch = "x86_64"))]
    let widest = None;
    widest.filter(|_| len.is_multiple_of(PayloadSum::BLOCK))
}

/// Copies as [`read`] does, and also sets `sum` if a [`Copier`] suits the length.
///
/// # Safety
/// `from` must start `to.len()` bytes of a registered region.
#[inline]
pub(super) unsafe fn read_summing(
    from: *const u8,
    to: &mut [u8],
    sum: &Cell<Option<PayloadSum>>,
) -> Result<(), Fault> {
    let Some(copy) = copier_for(to.len()) else {
        // SAFETY: by our contract, `from` starts `to.len()` bytes of a registered region.
        return unsafe { read(from, to) };
    };
    let (to, len) = (to.as_mut_ptr(), to.len());
    // SAFETY: `from` starts `len` bytes of a region, and `to` is borrowed exclusively. `copier_for` has
    // checked the length and the CPU's features.
    guarded(from.addr(), len, || unsafe { sum.set(copy(from, to, len)) })
}

/// Copies into the payloads of `packets`, each of which has `packet_len` bytes and no extension header.
/// If the copy also sums them, each packet's ICRC field gets its sum, and the last sum is returned.
///
/// # Safety
/// `from` must start `len` bytes of a registered region.
pub(super) unsafe fn read_spreading(
    (from, len): (*const u8, usize),
    packets: &mut [u8],
    packet_len: usize,
    may_sum: bool,
) -> Result<Option<PayloadSum>, Fault> {
    let (start, payload_len) = (packets.as_mut_ptr(), packet_len - Bth::LEN - icrc::LEN);
    let count = packets.len() / packet_len;
    assert_eq!(count * payload_len, len);
    let copier = copier_for(payload_len).filter(|_| may_sum);
    // SAFETY: each payload lies within `len`, and each packet within `packets`, which are ours alone.
    guarded(from.addr(), len, || unsafe {
        let mut sum = None;
        for index in 0..count {
            let (from, packet) = (from.add(index * payload_len), start.add(index * packet_len));
            match copier {
                Some(copy) => sum = copy(from, packet.add(Bth::LEN), payload_len),
                None => ptr::copy_nonoverlapping(from, packet.add(Bth::LEN), payload_len),
            }
            sum.inspect(|sum| sum.leave_in(slice::from_raw_parts_mut(packet, packet_len)));
        }
        sum
    })
}

/// Copies into a region. Programs spin on a message's last word, so that lands last and whole.
///
/// # Safety
/// `to` must start `from.len()` bytes of a writable registered region.
#[inline]
pub(super) unsafe fn write(to: *mut u8, from: &[u8]) -> Result<(), Fault> {
    unsafe fn store<T>(to: *mut u8, from: *const u8) {
        // SAFETY: `write` passes a `to` that is aligned for `T`, and both sides have a whole `T` left.
        unsafe {
            to.cast::<T>()
                .write_volatile(from.cast::<T>().read_unaligned())
        }
    }
    let end = to.addr() + from.len();
    let Some(word) = [8, 4, 2, 1]
        .into_iter()
        .find(|&word| end.is_multiple_of(word) && word <= from.len())
    else {
        return Ok(());
    };
    let (body, from) = (from.len() - word, from.as_ptr());
    // SAFETY: by our contract `to` starts `from.len()` writable bytes, which is `body + word`.
    guarded(to.addr(), body + word, || unsafe {
        ptr::copy_nonoverlapping(from, to, body);
        fence(Release);
        let (to, from) = (to.add(body), from.add(body));
        match word {
            8 => store::<u64>(to, from),
            4 => store::<u32>(to, from),
            2 => store::<u16>(to, from),
            _ => store::<u8>(to, from),
        }
    })
}

/// # Safety
/// `target` must be an aligned word of a writable registered region.
pub(super) unsafe fn atomic(target: *mut u64, atomic: Atomic) -> Result<u64, Fault> {
    guarded(target.addr(), size_of::<u64>(), || {
        // SAFETY: by our contract `target` is an aligned, writable word, and the guard catches a fault.
        let word = unsafe { AtomicU64::from_ptr(target) };
        match atomic {
            Atomic::FetchAdd(add) => word.fetch_add(add, SeqCst),
            Atomic::CompareSwap { compare, swap } => word
                .compare_exchange(compare, swap, SeqCst, SeqCst)
                .unwrap_or_else(|found| found),
        }
    })
}
