//! Our handler for SIGSEGV and SIGBUS, which stands in front of the program's.
//!
//! Nothing here takes a lock, since a forked child could inherit it while it is held.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

use super::landing::{self, SIGNALS};

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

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
static REPLACED: [[AtomicPtr<libc::sigaction>; HANDLERS.len()]; SIGNALS.len()] =
    [const { [const { AtomicPtr::new(ptr::null_mut()) }; HANDLERS.len()] }; SIGNALS.len()];

unsafe extern "C" fn on_fault<const LEVEL: usize>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: `info` comes from the kernel, and SA_NODEFER leaves no mask for a jump to undo.
    // Records are never freed, and the replaced handler is called as its flags say.
    unsafe {
        let was_sent = info.as_ref().is_some_and(|info| info.si_code <= 0);
        if let Some(info) = info.as_ref().filter(|_| !was_sent) {
            let address = (info.si_code != libc::SI_KERNEL).then(|| info.si_addr().addr());
            landing::jump_if_guarded(address);
        }
        let record = &REPLACED[usize::from(signal == libc::SIGBUS)][LEVEL];
        let Some(replaced) = record.load(Ordering::Acquire).as_ref() else {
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
                // The handler may leave by `longjmp`, which keeps that mask.
                landing::forget_signal_mask();
                // A handler without SA_SIGINFO ignores the further arguments.
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
        }
    }
}

/// Puts our handler in front, unless it is there already. Threads that race choose the same one.
pub(super) fn install() {
    for (signal, records) in SIGNALS.into_iter().zip(&REPLACED) {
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
            if let Some(level) = records.iter().position(|record| claim(record, current)) {
                ours.sa_sigaction = HANDLERS[level] as usize;
                ours.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_ONSTACK;
                libc::sigaction(signal, &ours, ptr::null_mut());
            }
        }
    }
}

/// Fills the record if it is empty, and returns whether it now names the action's handler.
fn claim(record: &AtomicPtr<libc::sigaction>, action: libc::sigaction) -> bool {
    let new = Box::into_raw(Box::new(action));
    match record.compare_exchange(ptr::null_mut(), new, Ordering::Release, Ordering::Acquire) {
        Ok(_) => true,
        // SAFETY: no other thread has seen `new`, and records are never freed.
        Err(found) => unsafe { Box::from_raw(new).sa_sigaction == (*found).sa_sigaction },
    }
}
