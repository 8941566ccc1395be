//! The datapath on `sendmmsg` and `recvmmsg`.
//!
//! It makes the system calls itself, since libc's wrappers are cancellation points.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::{array, io, ptr};

use socket2::Socket;

use super::message::{BUFFER_LEN, CONTROL_LEN, NAME_LEN, Outgoing, empty_header};
use super::outbox::MAX_BATCHES;

const PREFIX_LEN: usize = NAME_LEN + CONTROL_LEN;

/// Takes up to `MOST` datagrams.
pub fn receive<const MOST: usize>(
    socket: &Socket,
    flags: c_int,
    buffers: &mut [u8],
    mut deliver: impl FnMut(&[u8], &[u8], &[u8]),
) -> usize {
    let buffers = &mut buffers[..MOST * BUFFER_LEN];
    let base = buffers.as_mut_ptr();
    let at = |index: usize, offset: usize| base.wrapping_add(index * BUFFER_LEN + offset).cast();
    let mut payloads: [_; MOST] = array::from_fn(|index| libc::iovec {
        iov_base: at(index, PREFIX_LEN),
        iov_len: BUFFER_LEN - PREFIX_LEN,
    });
    let payloads = payloads.as_mut_ptr();
    let mut messages: [_; MOST] = array::from_fn(|index| {
        let mut header = empty_header();
        (header.msg_name, header.msg_namelen) = (at(index, 0), NAME_LEN as _);
        (header.msg_control, header.msg_controllen) = (at(index, NAME_LEN), CONTROL_LEN as _);
        (header.msg_iov, header.msg_iovlen) = (payloads.wrapping_add(index), 1);
        libc::mmsghdr {
            msg_hdr: header,
            msg_len: 0,
        }
    });
    // SAFETY: each header points into its own part of `buffers`.
    let received = unsafe {
        let (socket, first) = (socket.as_raw_fd(), messages.as_mut_ptr());
        let (flags, no_timeout) = (flags | libc::MSG_DONTWAIT, ptr::null::<libc::timespec>());
        if MOST == 1 {
            let len = libc::syscall(libc::SYS_recvmsg, socket, &raw mut (*first).msg_hdr, flags);
            messages[0].msg_len = len as _;
            usize::from(len >= 0)
        } else {
            libc::syscall(libc::SYS_recvmmsg, socket, first, MOST, flags, no_timeout).max(0)
                as usize
        }
    };
    for (message, buffer) in messages[..received].iter().zip(buffers.chunks(BUFFER_LEN)) {
        let control = &buffer[NAME_LEN..][..message.msg_hdr.msg_controllen as _];
        deliver(
            &buffer[..NAME_LEN],
            control,
            &buffer[PREFIX_LEN..][..message.msg_len as usize],
        );
    }
    received
}

/// The simplest call that will do. Each structure that the kernel must copy adds to the latency.
fn send_one(message: &mut Outgoing) -> io::Result<()> {
    let (socket, header, flags) = (message.socket, message.header(), libc::MSG_DONTWAIT);
    // SAFETY: what the header points to stays in place during the call.
    let sent = unsafe {
        if (header.msg_controllen, header.msg_iovlen) == (0, 1) {
            let libc::iovec { iov_base, iov_len } = *header.msg_iov;
            let (name, name_len) = (header.msg_name, header.msg_namelen);
            libc::syscall(
                libc::SYS_sendto,
                socket,
                iov_base,
                iov_len,
                flags,
                name,
                name_len,
            )
        } else {
            libc::syscall(libc::SYS_sendmsg, socket, ptr::from_ref(header), flags)
        }
    };
    (sent >= 0)
        .then_some(())
        .ok_or_else(io::Error::last_os_error)
}

pub fn send(outgoing: &mut [Outgoing], mut on_failure: impl FnMut(usize, io::Error)) {
    if let [only] = outgoing {
        return send_one(only).unwrap_or_else(|error| on_failure(0, error));
    }
    let mut messages = [MaybeUninit::uninit(); MAX_BATCHES];
    for (message, outgoing) in messages[..outgoing.len()].iter_mut().zip(&mut *outgoing) {
        message.write(libc::mmsghdr {
            msg_hdr: *outgoing.header(),
            msg_len: 0,
        });
    }
    let mut next = 0;
    while let Some(first) = outgoing.get(next) {
        let run = outgoing[next..]
            .iter()
            .take_while(|message| message.socket == first.socket)
            .count();
        // SAFETY: `run` messages are set, and what they point to stays in place during the call.
        let sent = unsafe {
            libc::syscall(
                libc::SYS_sendmmsg,
                first.socket,
                messages[next..].as_mut_ptr(),
                run,
                libc::MSG_DONTWAIT,
            )
        };
        if sent <= 0 {
            on_failure(next, io::Error::last_os_error());
        }
        next += sent.max(1) as usize;
    }
}
