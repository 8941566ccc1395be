//! The replaced functions that take a descriptor.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use zerocopy::IntoBytes;

use crate::boundary::{self, Errno, INVALID, Result, require};
use crate::shim::descriptors::{self, Descriptor};
use crate::shim::{ucma, uverbs};
use crate::verbs::events;

/// What a call on a descriptor comes to.
#[derive(Clone, Copy)]
enum Outcome {
    NotOurs,
    Done(usize),
    /// Take one count from the descriptor, which may block, and try again.
    Wait,
}

/// Runs `call` until it is done. It is told whether a count has been taken for it.
#[inline]
unsafe fn serve(
    fd: c_int,
    call: impl Fn(Descriptor, bool) -> Result<Outcome> + Copy,
) -> Option<isize> {
    let mut has_count = false;
    while descriptors::is_listed(fd) {
        match boundary::enter(|| {
            descriptors::get(fd).map_or(Ok(Outcome::NotOurs), |descriptor| {
                call(descriptor, has_count)
            })
        }) {
            Ok(Outcome::NotOurs) => break,
            Ok(Outcome::Done(len)) => return Some(len as isize),
            Err(_) => return Some(-1),
            Ok(Outcome::Wait) => {
                let mut count = 0u64;
                // SAFETY: `count` has room for an eventfd's.
                if unsafe {
                    real!(read: fn(c_int, *mut c_void, usize) -> isize)(
                        fd,
                        (&raw mut count).cast(),
                        size_of::<u64>(),
                    )
                } < 0
                {
                    return Some(-1);
                }
                has_count = true;
            }
        }
    }
    // It was closed during the wait.
    has_count.then(|| {
        Errno(libc::EBADF).set();
        -1
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn read(fd: c_int, buffer: *mut c_void, len: usize) -> isize {
    let give = |event: &[u8]| {
        let len = len.min(event.len());
        // SAFETY: the caller's buffer has room for `len` bytes.
        unsafe { ptr::copy_nonoverlapping(event.as_ptr(), buffer.cast(), len) };
        Outcome::Done(len)
    };
    let next_event = |descriptor, has_count: bool| {
        require(!buffer.is_null(), INVALID)?;
        let claimed = match descriptor {
            Descriptor::Commands | Descriptor::Cm(_) => return Err(INVALID),
            Descriptor::AsyncEvents(context) if !has_count => {
                context.device().watch_port();
                None
            }
            _ if !has_count => None,
            Descriptor::AsyncEvents(context) => {
                events::claim_async_event(&context).map(|event| give(event.as_bytes()))
            }
            Descriptor::CompletionEvents(channel) => {
                events::claim_completion_event(&channel).map(|event| give(event.as_bytes()))
            }
        };
        Ok(claimed.unwrap_or(Outcome::Wait))
    };
    // SAFETY: the arguments are the caller's.
    unsafe {
        serve(fd, next_event)
            .unwrap_or_else(|| real!(read: fn(c_int, *mut c_void, usize) -> isize)(fd, buffer, len))
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn write(
    fd: c_int,
    buffer: *const c_void,
    len: usize,
) -> isize {
    // SAFETY: the caller's buffer has `len` bytes, and the addresses in a command are its to give.
    let execute = |descriptor, has_count| unsafe {
        require(!buffer.is_null(), INVALID)?;
        let command = slice::from_raw_parts(buffer.cast(), len);
        let is_done = match descriptor {
            Descriptor::Commands => uverbs::execute(command).map(|()| true)?,
            Descriptor::Cm(channel) => ucma::execute(&channel, command, has_count)?,
            _ => return Err(INVALID),
        };
        Ok(if is_done {
            Outcome::Done(len)
        } else {
            Outcome::Wait
        })
    };
    // SAFETY: the arguments are the caller's.
    unsafe {
        serve(fd, execute).unwrap_or_else(|| {
            real!(write: fn(c_int, *const c_void, usize) -> isize)(fd, buffer, len)
        })
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn close(fd: c_int) -> c_int {
    if descriptors::is_listed(fd) {
        let _ = boundary::enter(|| {
            descriptors::forget(fd);
            Ok(())
        });
    }
    // SAFETY: the argument is the caller's.
    unsafe { real!(close: fn(c_int) -> c_int)(fd) }
}

/// librdmacm takes only a character device for its channel.
macro_rules! describing {
    ($($name:ident($($version:ident: $type:ty)?)),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($version: $type,)? fd: c_int, status: *mut libc::stat) -> c_int {
            // SAFETY: the arguments are the caller's, and success shows that `status` is valid.
            unsafe {
                let result = real!($name: fn($($type,)? c_int, *mut libc::stat) -> c_int)($($version,)? fd, status);
                if result == 0 && descriptors::is_listed(fd) {
                    disguise(fd, &mut *status);
                }
                result
            }
        }
    )*};
}

describing!(fstat(), fstat64(), __fxstat(version: c_int), __fxstat64(version: c_int));

fn disguise(fd: c_int, status: &mut libc::stat) {
    let number = boundary::enter(|| {
        Ok(matches!(descriptors::get(fd), Some(Descriptor::Cm(_))).then(ucma::device_number))
    });
    if let Ok(Some(number)) = number {
        (status.st_mode, status.st_rdev) = (libc::S_IFCHR | 0o666, number);
    }
}
