//! Turns errors and panics into what C expects, so that neither crosses into the program.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr};

use rxe_rs_provider::{Error, Uncancellable, tell_user};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = std::result::Result<T, Errno>;

pub const INVALID: Errno = Errno(libc::EINVAL);
pub const BUSY: Errno = Errno(libc::EBUSY);
pub const UNSUPPORTED: Errno = Errno(libc::EOPNOTSUPP);

impl Errno {
    pub fn set(self) {
        // SAFETY: libc gives each thread a valid errno.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        if error.has_remedy() {
            tell_user(&error);
        }
        Self(error.errno())
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(errno: rustix::io::Errno) -> Self {
        Self(errno.raw_os_error())
    }
}

pub fn require(condition: bool, otherwise: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// For the fast path, whose work reaches no cancellation point.
#[inline]
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Errno(libc::EIO)))
}

/// Sets errno on failure.
pub fn enter<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let uncancellable = Uncancellable::begin();
    let result = contain(work);
    drop(uncancellable);
    result.inspect_err(|errno| errno.set())
}

/// For calls that return 0 or an errno.
pub fn status(work: impl FnOnce() -> Result<()>) -> c_int {
    enter(work).err().map_or(0, |errno| errno.0)
}

/// For calls that return null and set errno.
pub fn pointer<T>(work: impl FnOnce() -> Result<*mut T>) -> *mut T {
    enter(work).unwrap_or(ptr::null_mut())
}

/// # Safety
/// `argument` must be null, or valid and the call's alone while the reference is used.
pub unsafe fn argument<'a, T>(argument: *mut T) -> Result<&'a mut T> {
    // SAFETY: the caller's.
    unsafe { argument.as_mut() }.ok_or(INVALID)
}

/// # Safety
/// `input` must be null or valid to read.
pub unsafe fn input<T: Copy>(input: *const T) -> Result<T> {
    // SAFETY: the caller's.
    unsafe { input.as_ref() }.copied().ok_or(INVALID)
}
