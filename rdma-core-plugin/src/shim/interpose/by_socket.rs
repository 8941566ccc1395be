//! The replaced functions that make a socket, or carry its messages.

use std::ffi::{c_int, c_void};
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::{mem, ptr, slice};

use libc::{iovec, msghdr, sockaddr_nl, socklen_t};

use super::real::real;
use crate::boundary::{self, Errno, require};
use crate::descriptors;
use crate::shim::netlink::socket::{self, Socket};

type Opaque = *mut c_void;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    if (family, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA) && !boundary::is_entered() {
        let opened = boundary::enter(|| Ok(socket::open(kind)?.map(IntoRawFd::into_raw_fd)));
        if let Some(fd) = opened.unwrap_or(Some(-1)) {
            return fd;
        }
    }
    // SAFETY: the arguments are the caller's.
    unsafe { real!(socket: fn(c_int, c_int, c_int) -> c_int)(family, kind, protocol) }
}

/// `None` if the descriptor is not a socket of ours.
///
/// # Safety
/// Each part must be null, or valid to read.
#[inline]
pub unsafe fn send_parts(fd: c_int, parts: &[iovec]) -> Option<isize> {
    descriptors::is_listed(fd).then_some(())?;
    let sent = boundary::enter(|| {
        let Some(socket) = descriptors::get::<Socket>(fd) else {
            return Ok(None);
        };
        let mut requests = Vec::new();
        for part in parts.iter().filter(|part| part.iov_len != 0) {
            require(!part.iov_base.is_null(), Errno::new(libc::EFAULT))?;
            // SAFETY: the caller's.
            requests
                .extend(unsafe { slice::from_raw_parts(part.iov_base.cast::<u8>(), part.iov_len) });
        }
        // SAFETY: the table has just found it open.
        socket.send(unsafe { BorrowedFd::borrow_raw(fd) }, &requests)?;
        Ok(Some(requests.len() as isize))
    });
    sent.unwrap_or(Some(-1))
}

/// Returns a length and the message's flags, or `None` if the next datagram is not one of ours.
///
/// # Safety
/// Each part must be null, or valid to write.
#[inline]
pub unsafe fn receive_parts(fd: c_int, parts: &[iovec], flags: c_int) -> Option<(isize, c_int)> {
    descriptors::is_listed(fd).then_some(())?;
    boundary::enter(|| Ok(descriptors::get::<Socket>(fd).map(drop))).ok()??;
    // This is where the call blocks, times out or is interrupted, as the caller's would.
    let (mut next, peek) = ([0; 16], libc::MSG_PEEK | flags & libc::MSG_DONTWAIT);
    // SAFETY: `next` has that much room.
    if unsafe {
        real!(recv: fn(c_int, Opaque, usize, c_int) -> isize)(
            fd,
            next.as_mut_ptr().cast(),
            next.len(),
            peek,
        )
    } < 0
    {
        return Some((-1, 0));
    }
    let received = boundary::enter(|| {
        // SAFETY: the table has just found it open.
        let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
        let take = |socket: &Socket| socket.receive(borrowed, &next, flags & libc::MSG_PEEK != 0);
        let Some(reply) = descriptors::get(fd).as_deref().and_then(take) else {
            return Ok(None);
        };
        let mut rest = &reply[..];
        for part in parts.iter().filter(|part| part.iov_len != 0) {
            require(!part.iov_base.is_null(), Errno::new(libc::EFAULT))?;
            let piece;
            (piece, rest) = rest.split_at(part.iov_len.min(rest.len()));
            // SAFETY: the caller's.
            unsafe { ptr::copy_nonoverlapping(piece.as_ptr(), part.iov_base.cast(), piece.len()) };
        }
        let uncounted = if flags & libc::MSG_TRUNC == 0 {
            rest.len()
        } else {
            0
        };
        let outcome = if rest.is_empty() { 0 } else { libc::MSG_TRUNC };
        Ok(Some(((reply.len() - uncounted) as isize, outcome)))
    });
    received.unwrap_or(Some((-1, 0)))
}

pub fn one_part(iov_base: *const c_void, iov_len: usize) -> [iovec; 1] {
    let iov_base = iov_base.cast_mut();
    [iovec { iov_base, iov_len }]
}

/// `None` unless the descriptor is one of ours, so that other bad messages are the kernel's to refuse.
#[inline]
unsafe fn parts_of<'a>(fd: c_int, message: *const msghdr) -> Option<&'a [iovec]> {
    // SAFETY: the caller passes null or a valid message.
    unsafe {
        descriptors::is_listed(fd).then_some(())?;
        let message = message.as_ref()?;
        (!message.msg_iov.is_null())
            .then(|| slice::from_raw_parts(message.msg_iov, message.msg_iovlen))
    }
}

/// Says that a reply came from the kernel.
unsafe fn name_sender(address: Opaque, len: *mut socklen_t) {
    // SAFETY: the caller passes null, or an address with `len` bytes of room.
    unsafe {
        if let Some(len) = len.as_mut().filter(|_| !address.is_null()) {
            let mut kernel: sockaddr_nl = mem::zeroed();
            kernel.nl_family = libc::AF_NETLINK as u16;
            let whole = size_of_val(&kernel) as socklen_t;
            let room = mem::replace(len, whole).min(whole);
            ptr::copy_nonoverlapping(
                (&raw const kernel).cast::<u8>(),
                address.cast(),
                room as usize,
            );
        }
    }
}

/// Each body gives `None` to leave the call to libc.
macro_rules! carrying {
    ($($name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> isize {
            // SAFETY: the arguments are the caller's, for a function of this type.
            unsafe { $body.unwrap_or_else(|| real!($name: fn($($type),*) -> isize)($($argument),*)) }
        }
    )*};
}

carrying! {
    send(fd: c_int, bytes: Opaque, len: usize, flags: c_int) {
        send_parts(fd, &one_part(bytes, len))
    }
    sendto(fd: c_int, bytes: Opaque, len: usize, flags: c_int, to: Opaque, to_len: socklen_t) {
        send_parts(fd, &one_part(bytes, len))
    }
    sendmsg(fd: c_int, message: *const msghdr, flags: c_int) {
        parts_of(fd, message).and_then(|parts| send_parts(fd, parts))
    }
    recv(fd: c_int, bytes: Opaque, len: usize, flags: c_int) {
        receive_parts(fd, &one_part(bytes, len), flags).map(|(len, _)| len)
    }
    recvfrom(fd: c_int, bytes: Opaque, len: usize, flags: c_int, from: Opaque, from_len: *mut socklen_t) {
        receive_parts(fd, &one_part(bytes, len), flags).map(|(len, _)| {
            name_sender(from, from_len);
            len
        })
    }
    recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) {
        parts_of(fd, message).and_then(|parts| receive_parts(fd, parts, flags)).map(|(len, flags)| {
            if len >= 0 {
                name_sender((*message).msg_name, &raw mut (*message).msg_namelen);
                ((*message).msg_flags, (*message).msg_controllen) = (flags, 0);
            }
            len
        })
    }
    __recv_chk(fd: c_int, bytes: Opaque, len: usize, room: usize, flags: c_int) {
        (len <= room).then(|| recv(fd, bytes, len, flags))
    }
    __recvfrom_chk(fd: c_int, bytes: Opaque, len: usize, room: usize, flags: c_int, from: Opaque, from_len: *mut socklen_t) {
        (len <= room).then(|| recvfrom(fd, bytes, len, flags, from, from_len))
    }
}
