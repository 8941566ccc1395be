//! The libc functions that the preloaded library replaces.
//!
//! `pthread_cancel` unwinds through a blocked call, so they are `C-unwind`, and hold nothing that
//! needs dropping while they are in the real function.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::ptr;

use zerocopy::IntoBytes;

use super::descriptors::{self, Descriptor, Identity};
use super::paths::{self, PathBuffer};
use super::uverbs;
use crate::boundary::{self, INVALID, Result, require};
use crate::device;
use crate::verbs::events;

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

/// Defines functions that take a path, which is moved into our tree if it is one of ours.
macro_rules! redirected {
    ($(fn $name:ident($($before:ident: $before_type:ty,)* @path $(, $after:ident: $after_type:ty)*) -> $result:ty = $failure:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($before: $before_type,)* path: *const c_char $(, $after: $after_type)*) -> $result {
            let mut buffer = PathBuffer::uninit();
            // SAFETY: the arguments are the caller's, for a function of this type.
            unsafe {
                let Ok(path) = redirect(path, &mut buffer) else { return $failure };
                real!($name: fn($($before_type,)* *const c_char $(, $after_type)*) -> $result)($($before,)* path $(, $after)*)
            }
        }
    )*};
}

redirected! {
    fn opendir(@path) -> *mut c_void = ptr::null_mut();
    fn stat(@path, status: *mut c_void) -> c_int = -1;
    fn stat64(@path, status: *mut c_void) -> c_int = -1;
    fn __xstat(version: c_int, @path, status: *mut c_void) -> c_int = -1;
    fn __xstat64(version: c_int, @path, status: *mut c_void) -> c_int = -1;
}

/// The path, if it may be one of ours.
unsafe fn candidate<'a>(path: *const c_char) -> Option<&'a str> {
    // SAFETY: the caller passes null or a C string.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
    paths::may_be_ours(path.to_bytes()).then(|| path.to_str().ok())?
}

unsafe fn redirect(path: *const c_char, buffer: &mut PathBuffer) -> Result<*const c_char> {
    // SAFETY: the caller passes null or a C string.
    let Some(text) = (unsafe { candidate(path) }) else {
        return Ok(path);
    };
    Ok(boundary::enter(|| paths::redirect(text, buffer))?.unwrap_or(path))
}

/// `open` is variadic, which on Linux's 64-bit ABIs passes `mode` as a plain third argument.
macro_rules! opening {
    ($($name:ident($($directory:ident: $type:ty)?)),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($directory: $type,)? path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
            let mut buffer = PathBuffer::uninit();
            // SAFETY: the arguments are the caller's, for a function of this type.
            unsafe {
                if let Some(made) = candidate(path).and_then(|text| open_ours(text, flags)) {
                    return made;
                }
                let Ok(path) = redirect(path, &mut buffer) else { return -1 };
                real!($name: fn($($type,)? *const c_char, c_int, libc::mode_t) -> c_int)($($directory,)? path, flags, mode)
            }
        }
    )*};
}

opening!(open(), open64(), openat(directory: c_int), openat64(directory: c_int));

fn open_ours(path: &str, flags: c_int) -> Option<c_int> {
    let opened = boundary::enter(|| Ok(paths::open(path, flags)?.map(IntoRawFd::into_raw_fd)));
    opened.unwrap_or(Some(-1))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn read(fd: c_int, buffer: *mut c_void, len: usize) -> isize {
    let has_events = || {
        matches!(
            descriptors::get(fd),
            Some(Descriptor::AsyncEvents(_) | Descriptor::CompletionEvents(_))
        )
    };
    // SAFETY: the arguments are the caller's, and `count` has room for an eventfd's.
    unsafe {
        let read = real!(read: fn(c_int, *mut c_void, usize) -> isize);
        while descriptors::is_listed(fd) && boundary::enter(|| Ok(has_events())) == Ok(true) {
            let mut count = 0u64;
            if read(fd, (&raw mut count).cast(), len.min(size_of::<u64>())) < 0 {
                return -1;
            }
            match boundary::enter(|| claim_event(fd, buffer, len)) {
                Ok(None) => {}
                Ok(Some(len)) => return len as isize,
                Err(_) => return -1,
            }
        }
        read(fd, buffer, len)
    }
}

unsafe fn claim_event(fd: RawFd, buffer: *mut c_void, len: usize) -> Result<Option<usize>> {
    require(!buffer.is_null(), INVALID)?;
    let copy = |event: &[u8]| {
        let len = len.min(event.len());
        // SAFETY: the caller's buffer has room for `len` bytes.
        unsafe { ptr::copy_nonoverlapping(event.as_ptr(), buffer.cast(), len) };
        len
    };
    Ok(match descriptors::get(fd) {
        Some(Descriptor::AsyncEvents(context)) => {
            events::claim_async_event(&context).map(|event| copy(event.as_bytes()))
        }
        Some(Descriptor::CompletionEvents(channel)) => {
            events::claim_completion_event(&channel).map(|event| copy(event.as_bytes()))
        }
        _ => return Err(boundary::Errno(libc::EBADF)),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn write(fd: c_int, buffer: *const c_void, len: usize) -> isize {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let run = || match descriptors::get(fd) {
            Some(Descriptor::Commands) => uverbs::execute(buffer, len).map(|()| true),
            _ => Ok(false),
        };
        match if descriptors::is_listed(fd) {
            boundary::enter(run)
        } else {
            Ok(false)
        } {
            Ok(false) => real!(write: fn(c_int, *const c_void, usize) -> isize)(fd, buffer, len),
            Ok(true) => len as isize,
            Err(_) => -1,
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn close(fd: c_int) -> c_int {
    if descriptors::is_listed(fd) {
        let _ = boundary::enter(|| {
            descriptors::forget(fd);
            Ok(())
        });
    }
    // SAFETY: the argument is the caller's.
    unsafe { real!(close: fn(c_int) -> c_int)(fd) }
}

pub(super) fn identity(fd: RawFd) -> Option<Identity> {
    // SAFETY: `fstat` on a closed number only fails, and listed numbers are not negative.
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
            boundary::Errno(errno).set();
        }
    }
    look_up_early
};

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn flush() {
        let _ = boundary::enter(|| {
            device::flush();
            Ok(())
        });
    }
    flush
};
