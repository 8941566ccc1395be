//! The libc functions that the preloaded library replaces.
//!
//! `pthread_cancel` unwinds through a blocked call, so they are `C-unwind`, and hold nothing that
//! needs dropping while they are in the real function.

#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, RawFd};
use std::ptr;

use self::by_descriptor::{close, ioctl, read, write};
use super::descriptors::Identity;
use crate::verbs::leaks;
use crate::{boundary, device};

/// The definition that ours hides, looked up once.
macro_rules! real {
    ($name:ident: fn($($argument:ty),*) -> $result:ty) => {{
        use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
        static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
        if ADDRESS.load(Relaxed).is_null() {
            ADDRESS.store(libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast()), Relaxed);
        }
        std::mem::transmute::<*mut c_void, unsafe extern "C-unwind" fn($($argument),*) -> $result>(ADDRESS.load(Relaxed))
    }};
}

mod by_descriptor;
mod by_path;

pub(super) fn identity(fd: RawFd) -> Option<Identity> {
    // SAFETY: `fstat` on a closed number only fails, and no caller passes -1.
    let status = rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(fd) }).ok()?;
    Some((status.st_dev, status.st_ino))
}

pub(super) fn watch_forks(
    before: extern "C" fn(),
    in_parent: extern "C" fn(),
    in_child: extern "C" fn(),
) {
    // SAFETY: the handlers are functions of this library, which stays loaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    /// Signal handlers may call these, and must not be the first to look them up.
    extern "C" fn look_up_early() {
        // SAFETY: each call fails on the descriptor, and touches nothing.
        unsafe {
            let errno = *libc::__errno_location();
            read(-1, ptr::null_mut(), 0);
            write(-1, ptr::null(), 0);
            close(-1);
            ioctl(-1, 0, ptr::null_mut());
            boundary::Errno::new(errno).set();
        }
    }
    look_up_early
};

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn finish() {
        let _ = boundary::enter(|| {
            device::prepare_for_exit();
            leaks::check_at_exit();
            rxe_rs_provider::internal::sum_up();
            Ok(())
        });
    }
    finish
};
