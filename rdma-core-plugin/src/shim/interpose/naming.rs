//! The replaced functions that give a path back, which must not be its stand-in's.

use std::ffi::{CStr, c_char};
use std::ptr;

use super::real::real;
use super::redirect::{PathBuffer, redirect};
use crate::boundary;
use crate::shim::files::access::Intent;
use crate::shim::files::{tree, walk};

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn realpath(path: *const c_char, out: *mut c_char) -> *mut c_char {
    let mut buffer = PathBuffer::uninit();
    // SAFETY: the arguments are the caller's, so `out` is null or has more room than the buffer.
    unsafe {
        match redirect((libc::AT_FDCWD, path), (true, Intent::Name), &mut buffer) {
            None => ptr::null_mut(),
            Some(target) if target.entry.is_none() => {
                real!(realpath @ c"GLIBC_2.3": fn(*const c_char, *mut c_char) -> *mut c_char)(
                    target.path,
                    out,
                )
            }
            Some(target) if out.is_null() => libc::strdup(target.path),
            Some(target) => libc::strcpy(out, target.path),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn canonicalize_file_name(path: *const c_char) -> *mut c_char {
    // SAFETY: the argument is the caller's.
    unsafe { realpath(path, ptr::null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __realpath_chk(
    path: *const c_char,
    out: *mut c_char,
    room: usize,
) -> *mut c_char {
    // SAFETY: the arguments are the caller's. The real function aborts for want of room.
    unsafe {
        match room < libc::PATH_MAX as usize {
            true => real!(__realpath_chk: fn(*const c_char, *mut c_char, usize) -> *mut c_char)(
                path, out, room,
            ),
            false => realpath(path, out),
        }
    }
}

macro_rules! giving_the_working_directory {
    ($($name:ident($($argument:ident: $type:ty),*)),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> *mut c_char {
            // SAFETY: the arguments are the caller's, and the result is null or its C string.
            unsafe { cut_off_root(real!($name: fn($($type),*) -> *mut c_char)($($argument),*)) }
        }
    )*};
}

giving_the_working_directory!(
    getcwd(out: *mut c_char, len: usize),
    __getcwd_chk(out: *mut c_char, len: usize, room: usize),
    getwd(out: *mut c_char),
    __getwd_chk(out: *mut c_char, room: usize),
    get_current_dir_name()
);

unsafe fn cut_off_root(path: *mut c_char) -> *mut c_char {
    if !path.is_null() && walk::is_inside() && !boundary::is_entered() {
        // SAFETY: the caller passes a C string that is ours to change, and its end moves forward.
        unsafe {
            let real = CStr::from_ptr(path).to_bytes_with_nul();
            if let Some(len) = tree::stood_for(real).map(<[u8]>::len) {
                ptr::copy(path.add(real.len() - len), path, len);
            }
        }
    }
    path
}
