//! The replaced functions that take a path.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::IntoRawFd;
use std::ptr;

use crate::boundary::{self, Result};
use crate::shim::paths::{self, PathBuffer};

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
    fn scandir(@path, list: *mut c_void, filter: *mut c_void, compare: *mut c_void) -> c_int = -1;
    fn scandir64(@path, list: *mut c_void, filter: *mut c_void, compare: *mut c_void) -> c_int = -1;
    fn chdir(@path) -> c_int = -1;
    fn access(@path, mode: c_int) -> c_int = -1;
    fn faccessat(directory: c_int, @path, mode: c_int, flags: c_int) -> c_int = -1;
    fn lstat(@path, status: *mut c_void) -> c_int = -1;
    fn lstat64(@path, status: *mut c_void) -> c_int = -1;
    fn fstatat(directory: c_int, @path, status: *mut c_void, flags: c_int) -> c_int = -1;
    fn fstatat64(directory: c_int, @path, status: *mut c_void, flags: c_int) -> c_int = -1;
    fn statx(directory: c_int, @path, flags: c_int, mask: u32, status: *mut c_void) -> c_int = -1;
    fn getxattr(@path, name: *const c_char, value: *mut c_void, len: usize) -> isize = -1;
    fn lgetxattr(@path, name: *const c_char, value: *mut c_void, len: usize) -> isize = -1;
    fn fopen(@path, mode: *const c_char) -> *mut c_void = ptr::null_mut();
    fn fopen64(@path, mode: *const c_char) -> *mut c_void = ptr::null_mut();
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

opening!(open(), open64(), __open_2(), __open64_2(), openat(directory: c_int), openat64(directory: c_int));

fn open_ours(path: &str, flags: c_int) -> Option<c_int> {
    let opened = boundary::enter(|| Ok(paths::open(path, flags)?.map(IntoRawFd::into_raw_fd)));
    opened.unwrap_or(Some(-1))
}
