//! The replaced functions that change a thread's signal mask, which our copies depend on, or a
//! signal's handler, which our waits depend on.

use std::ffi::c_int;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use libc::{SIGBUS, SIGSEGV, sighandler_t, sigset_t};

use super::real::real;

macro_rules! mask_setters {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
            // SAFETY: the arguments are the caller's.
            let result = unsafe { real!($name: fn(c_int, *const sigset_t, *mut sigset_t) -> c_int)(how, set, old) };
            rxe_rs_memory::forget_signal_mask();
            result
        }
    )*};
}

mask_setters!(sigprocmask, pthread_sigmask);

/// Runs `call` while only faults can interrupt it, and gives it the mask that the thread had.
pub fn with_signals_held<R>(call: impl FnOnce(*const sigset_t) -> R) -> R {
    // SAFETY: both sets are valid. The guard's two signals stay as they are, so it need not be told.
    unsafe {
        let set_mask = real!(pthread_sigmask: fn(c_int, *const sigset_t, *mut sigset_t) -> c_int);
        let (mut held, mut usual) = mem::zeroed();
        libc::sigfillset(&mut held);
        for fault in [SIGSEGV, SIGBUS, libc::SIGSYS, libc::SIGTRAP] {
            libc::sigdelset(&mut held, fault);
        }
        set_mask(libc::SIG_BLOCK, &held, &mut usual);
        let result = call(&usual);
        set_mask(libc::SIG_SETMASK, &usual, ptr::null_mut());
        result
    }
}

const IS_KNOWN: u8 = 1;
pub const SOME_RESTART: u8 = 2;
pub const SOME_INTERRUPT: u8 = 4;

static HANDLERS: AtomicU8 = AtomicU8::new(0);

/// What the program's handlers do to a `read` that is blocked.
pub fn kinds_of_handlers() -> u8 {
    let kind_of = |signal| {
        // SAFETY: it only reads the action, for which zeroes are valid too.
        let action = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            sigaction(signal, ptr::null(), &mut action);
            action
        };
        match action.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => 0,
            _ if action.sa_flags & libc::SA_RESTART != 0 => SOME_RESTART,
            _ => SOME_INTERRUPT,
        }
    };
    if HANDLERS.load(Relaxed) == 0 {
        // Until the search ends, other threads assume the worst. A change meanwhile undoes it.
        let unsure = SOME_RESTART | SOME_INTERRUPT;
        HANDLERS.store(unsure, Relaxed);
        let signals = (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        let kinds = signals
            .filter(|signal| ![SIGSEGV, SIGBUS].contains(signal))
            .map(kind_of);
        let found = kinds.fold(IS_KNOWN, |all, kind| all | kind);
        let _ = HANDLERS.compare_exchange(unsure, found, Relaxed, Relaxed);
        return found & !IS_KNOWN;
    }
    HANDLERS.load(Relaxed) & !IS_KNOWN
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    let result = unsafe {
        real!(sigaction: fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int)(
            signal, new, old,
        )
    };
    if !new.is_null() {
        HANDLERS.store(0, Relaxed);
    }
    result
}

macro_rules! handler_setters {
    ($($name:ident: $type:ty),*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name(signal: c_int, how: $type) -> $type {
            // SAFETY: the arguments are the caller's.
            let result = unsafe { real!($name: fn(c_int, $type) -> $type)(signal, how) };
            HANDLERS.store(0, Relaxed);
            result
        }
    )*};
}

handler_setters!(signal: sighandler_t, bsd_signal: sighandler_t, sysv_signal: sighandler_t,
    __sysv_signal: sighandler_t, sigset: sighandler_t, siginterrupt: c_int);
