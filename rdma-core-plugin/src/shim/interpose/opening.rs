//! The replaced functions that open a file or a node.

use std::ffi::{CStr, c_char, c_int};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, FromRawFd, IntoRawFd, OwnedFd};
use std::ptr;

use libc::{AT_FDCWD, FILE, mode_t};
use rustix::fs::OFlags;
use rustix::io::{DupFlags, FdFlags};

use super::real::real;
use super::redirect::{PathBuffer, redirect};
use crate::boundary::{self, Result};
use crate::shim::files::access::{self, Intent};
use crate::shim::files::layout::Entry;

type Text = *const c_char;

const AS_CREAT: c_int = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;

macro_rules! giving_a_descriptor {
    ($($($name:ident)|+: $arguments:tt $place:tt;)*) => { $($(giving_a_descriptor!(@one $name $arguments $place);)+)* };
    (@one $name:ident($($argument:ident: $type:ty),*) [$path:ident in $start:ident: $flags:expr]) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the arguments are the caller's, for a function of this type.
            unsafe {
                open_with($start, $path, $flags, |$path| real!($name: fn($($type),*) -> c_int)($($argument),*))
            }
        }
    };
}

giving_a_descriptor! {
    open | open64 | __open | __open64: (path: Text, flags: c_int, mode: mode_t) [path in AT_FDCWD: flags];
    __open_2 | __open64_2: (path: Text, flags: c_int) [path in AT_FDCWD: flags];
    openat | openat64: (fd: c_int, path: Text, flags: c_int, mode: mode_t) [path in fd: flags];
    __openat_2 | __openat64_2: (fd: c_int, path: Text, flags: c_int) [path in fd: flags];
    creat | creat64: (path: Text, mode: mode_t) [path in AT_FDCWD: AS_CREAT];
}

#[inline]
unsafe fn open_with(start: c_int, path: Text, flags: c_int, open: impl Fn(Text) -> c_int) -> c_int {
    let (flags, mut buffer) = (OFlags::from_bits_retain(flags as u32), PathBuffer::uninit());
    let wanted = (!flags.contains(OFlags::NOFOLLOW), Intent::Open(flags));
    // SAFETY: the caller passes null or a C string.
    let Some(target) = (unsafe { redirect((start, path), wanted, &mut buffer) }) else {
        return -1;
    };
    let is_read = !flags.intersects(OFlags::PATH | OFlags::DIRECTORY);
    let opened = match target.entry.filter(|_| is_read) {
        Some(&Entry::Node(node)) => boundary::enter(|| access::open_node(node, flags)),
        Some(entry @ Entry::File(..)) => match open(target.path) {
            -1 => return -1,
            fd => boundary::enter(|| {
                // SAFETY: it has just been opened.
                let mut file = unsafe { OwnedFd::from_raw_fd(fd) };
                refresh(entry, &mut file).map(|()| file)
            }),
        },
        _ => return open(target.path),
    };
    opened.map_or(-1, IntoRawFd::into_raw_fd)
}

/// Makes a file that has just been opened give the entry's present text.
fn refresh(entry: &Entry, file: &mut OwnedFd) -> Result<()> {
    if let Some(fresher) = access::fresher_file(entry, file.as_fd())? {
        let mut flags = DupFlags::empty();
        let closes_on_exec = rustix::io::fcntl_getfd(&*file)?.contains(FdFlags::CLOEXEC);
        flags.set(DupFlags::CLOEXEC, closes_on_exec);
        rustix::io::dup3(fresher, file, flags)?;
    }
    Ok(())
}

macro_rules! giving_a_stream {
    ($($name:ident($($stream:ident)?)),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(path: Text, mode: Text $(, $stream: *mut FILE)?) -> *mut FILE {
            // SAFETY: the arguments are the caller's, for a function of this type.
            unsafe {
                let old = [$($stream,)? ptr::null_mut()][0];
                open_stream(path, mode, old, |path| {
                    real!($name: fn(Text, Text $(, giving_a_stream!(@type $stream))?) -> *mut FILE)(path, mode $(, $stream)?)
                })
            }
        }
    )*};
    (@type $stream:ident) => { *mut FILE };
}

giving_a_stream!(
    fopen(),
    fopen64(),
    _IO_fopen(),
    setmntent(),
    __setmntent(),
    freopen(stream),
    freopen64(stream)
);

/// A stream reads and writes behind our back, so one on a node gets only the node's stand-in.
#[inline]
unsafe fn open_stream(
    path: Text,
    mode: Text,
    old: *mut FILE,
    open: impl Fn(Text) -> *mut FILE,
) -> *mut FILE {
    let mut buffer = PathBuffer::uninit();
    // SAFETY: the caller passes a path that may be null, and a mode. An open stream owns its
    // descriptor, which we only borrow.
    unsafe {
        let wanted = (true, Intent::Open(flags_of(CStr::from_ptr(mode))));
        let failed = match redirect((AT_FDCWD, path), wanted, &mut buffer) {
            None => old,
            Some(target) => {
                let stream = open(target.path);
                let (Some(entry @ Entry::File(..)), false) = (target.entry, stream.is_null())
                else {
                    return stream;
                };
                let mut file = ManuallyDrop::new(OwnedFd::from_raw_fd(libc::fileno(stream)));
                if boundary::enter(|| refresh(entry, &mut file)).is_ok() {
                    return stream;
                }
                stream
            }
        };
        let errno = *libc::__errno_location();
        if !old.is_null() {
            // A failed `freopen` closes its stream and does not free it, as the empty path does.
            open(c"".as_ptr());
        } else if !failed.is_null() {
            libc::fclose(failed);
        }
        *libc::__errno_location() = errno;
        ptr::null_mut()
    }
}

fn flags_of(mode: &CStr) -> OFlags {
    let letters = mode.to_bytes().iter().take_while(|&&letter| letter != b',');
    letters.fold(OFlags::RDONLY, |flags, letter| match letter {
        b'w' | b'a' => flags | OFlags::WRONLY | OFlags::CREATE,
        b'+' => flags | OFlags::RDWR,
        b'x' => flags | OFlags::EXCL,
        _ => flags,
    })
}
