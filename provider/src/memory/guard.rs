//! Copies that turn SIGSEGV and SIGBUS into errors. Every other fault goes to the program.
//!
//! The program may write its memory at any time, so no Rust reference to it is ever formed.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering, compiler_fence, fence};
use std::sync::{Mutex, OnceLock};
use std::{mem, ptr};

use rxe_rs_transport::{Atomic, Fault};
use sjlj2::{JumpPoint, catch_long_jump};

use crate::lock;

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

/// A program that replaces our handler may chain to it, so each installation needs its own
/// function and its own record of what came before, or the chain would be a loop.
const HANDLERS: [Handler; 8] = [
    on_fault::<0>,
    on_fault::<1>,
    on_fault::<2>,
    on_fault::<3>,
    on_fault::<4>,
    on_fault::<5>,
    on_fault::<6>,
    on_fault::<7>,
];
static REPLACED: [[OnceLock<libc::sigaction>; HANDLERS.len()]; SIGNALS.len()] =
    [const { [const { OnceLock::new() }; HANDLERS.len()] }; SIGNALS.len()];

thread_local! {
    /// Where a fault resumes, while this thread is inside [`guarded`].
    static LANDING: Cell<*mut ()> = const { Cell::new(ptr::null_mut()) };
}

/// `touch` must own nothing that needs dropping, as a fault abandons its frame.
#[inline]
fn guarded<T>(touch: impl FnOnce() -> T + Copy) -> Result<T, Fault> {
    LANDING.with(|landing| {
        let outcome = catch_long_jump(|point| {
            landing.set(point.as_raw());
            compiler_fence(Ordering::SeqCst);
            let value = touch();
            compiler_fence(Ordering::SeqCst);
            value
        });
        landing.set(ptr::null_mut());
        match outcome {
            ControlFlow::Continue(value) => Ok(value),
            ControlFlow::Break(_) => Err(Fault::Unmapped),
        }
    })
}

unsafe extern "C" fn on_fault<const LEVEL: usize>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: `info` comes from the kernel. A landing is set only while its frame lives, and
    // SA_NODEFER leaves no mask to undo. The replaced handler is called as its flags say.
    unsafe {
        let was_sent = info.as_ref().is_some_and(|info| info.si_code <= 0);
        let landing = LANDING.get();
        if !landing.is_null() && !was_sent {
            JumpPoint::from_raw(landing).long_jump(1);
        }
        let Some(replaced) = REPLACED[usize::from(signal == libc::SIGBUS)][LEVEL].get() else {
            return;
        };
        match replaced.sa_sigaction {
            libc::SIG_IGN if was_sent => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                // A real fault comes again when we return.
                libc::signal(signal, libc::SIG_DFL);
                if was_sent {
                    libc::raise(signal);
                }
            }
            handler => {
                if replaced.sa_flags & libc::SA_RESETHAND != 0 {
                    libc::signal(signal, libc::SIG_DFL);
                }
                let mut mask = replaced.sa_mask;
                if replaced.sa_flags & libc::SA_NODEFER == 0 {
                    libc::sigaddset(&mut mask, signal);
                }
                libc::pthread_sigmask(libc::SIG_BLOCK, &mask, ptr::null_mut());
                // A handler without SA_SIGINFO ignores the further arguments.
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
        }
    }
}

/// Puts our handler in front, unless it is there already.
fn install() {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _only_one = lock(&INSTALLING);
    for (signal, replaced) in SIGNALS.into_iter().zip(&REPLACED) {
        // SAFETY: both actions are valid, and the handler's record is set before it can run.
        unsafe {
            let (mut current, mut ours): (libc::sigaction, libc::sigaction) = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut current);
            if HANDLERS
                .iter()
                .any(|&handler| handler as usize == current.sa_sigaction)
            {
                continue;
            }
            let serves = |record: &OnceLock<libc::sigaction>| {
                record.get_or_init(|| current).sa_sigaction == current.sa_sigaction
            };
            if let Some(level) = replaced.iter().position(serves) {
                ours.sa_sigaction = HANDLERS[level] as usize;
                ours.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_ONSTACK;
                libc::sigaction(signal, &ours, ptr::null_mut());
            }
        }
    }
}

/// Faults in each page of a new region, as pinning would, and readies the guard.
///
/// # Safety
/// Whatever is mapped in the range must be the caller's to share with the device.
pub(crate) unsafe fn probe(start: usize, len: usize, writable: bool) -> Result<(), Fault> {
    install();
    let end = start.checked_add(len).ok_or(Fault::Unmapped)?;
    let page = rustix::param::page_size();
    guarded(|| {
        let mut address = start;
        while address < end {
            let byte = ptr::with_exposed_provenance_mut::<u8>(address);
            // SAFETY: a fault is caught, and the exchange changes nothing, even in a race.
            unsafe {
                let value = byte.read_volatile();
                if writable {
                    let _ = AtomicU8::from_ptr(byte).compare_exchange(
                        value,
                        value,
                        Ordering::Relaxed,
                        Ordering::Relaxed,
                    );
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
    // SAFETY: the caller vouches for `from`, and `to` is ours alone.
    guarded(|| unsafe { ptr::copy_nonoverlapping(from, to, len) })
}

/// The last byte lands last, and an aligned last word lands whole: programs spin on them.
///
/// # Safety
/// `to` must start `from.len()` bytes of a writable registered region.
#[inline]
pub(super) unsafe fn write(to: *mut u8, from: &[u8]) -> Result<(), Fault> {
    unsafe fn store<T>(to: *mut u8, from: *const u8) {
        // SAFETY: the caller found `to` aligned, with room for a `T` on both sides.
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
    // SAFETY: the caller vouches for `to`, and body and word add up to the length.
    guarded(|| unsafe {
        ptr::copy_nonoverlapping(from, to, body);
        fence(Ordering::Release);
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
    guarded(|| {
        // SAFETY: the caller vouches for `target`.
        let word = unsafe { AtomicU64::from_ptr(target) };
        match atomic {
            Atomic::FetchAdd(add) => word.fetch_add(add, Ordering::SeqCst),
            Atomic::CompareSwap { compare, swap } => word
                .compare_exchange(compare, swap, Ordering::SeqCst, Ordering::SeqCst)
                .unwrap_or_else(|found| found),
        }
    })
}
