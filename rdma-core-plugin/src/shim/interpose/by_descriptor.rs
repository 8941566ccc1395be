//! The replaced functions that take a descriptor.
//!
//! libibverbs reads its events with `read` and its GIDs with `ioctl`, librdmacm sends its commands
//! with `write`, and libibumad uses all three.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{c_int, c_ulong, c_void};
use std::{ptr, slice};

use rxe_rs_os::Awaited;
use rxe_rs_provider::plugin::Internal;
use rxe_rs_provider::{CompletionChannel, Context};
use rxe_rs_verbs_abi::ioctl::RDMA_VERBS_IOCTL;
use zerocopy::IntoBytes;

use super::by_socket::{one_part, peek, receive_parts, send_parts};
use super::duplicates::real_fcntl;
use super::interruptions::Waiter;
use super::real::replace;
use super::sleeping;
use crate::boundary::{self, Errno, INVALID, Result, require};
use crate::descriptors::{self, OpenFile};
use crate::device::NODE_NUMBER;
use crate::shim::netlink::socket::Socket;
use crate::shim::{gid_queries, ucma, umad, uverbs};
use crate::verbs::events;

/// The length that a call has read or written, or `None` if it must wait until the descriptor is
/// readable and try again.
type Outcome = Option<usize>;

thread_local! {
    /// Keeps a channel open while this thread waits on it, as the kernel would if another thread
    /// closed it. The reference is not on the stack, so that a cancelled thread drops it too.
    static SERVED: RefCell<Option<OpenFile>> = const { RefCell::new(None) };
}

/// Runs `call` until it is done. Gives `None` if the descriptor is not ours, or is a netlink
/// socket.
#[inline]
fn serve(fd: c_int, call: impl Fn(&dyn Any) -> Result<Outcome> + Copy) -> Option<isize> {
    if !descriptors::is_listed(fd) {
        return None;
    }
    let mut has_waited = false;
    loop {
        let step = boundary::enter(|| {
            let held = has_waited.then(|| SERVED.try_with(RefCell::take).ok()?);
            let entry = held.flatten().or_else(|| descriptors::entry(fd));
            let Some(entry) = entry.filter(|entry| !entry.object.is::<Socket>()) else {
                return Ok(None);
            };
            let outcome = call(&*entry.object)?;
            if outcome.is_none() {
                let _ = SERVED.try_with(|served| served.replace(Some(entry)));
            }
            Ok(Some(outcome))
        });
        match step {
            Ok(None) => return None,
            Ok(Some(Some(len))) => return Some(len as isize),
            Ok(Some(None)) => has_waited = await_event(fd),
            Err(_) => return Some(-1),
        }
        if !has_waited {
            let release = || boundary::enter(|| Ok(SERVED.try_with(RefCell::take).is_ok()));
            let _ = boundary::keeping_errno(release);
            return Some(-1);
        }
    }
}

fn with_served<R>(look: impl FnOnce(&OpenFile) -> Option<R>) -> Option<R> {
    SERVED
        .try_with(|served| look(served.borrow().as_ref()?))
        .ok()?
}

/// The number by which this thread's channel is open now. Another thread may have closed `given`.
fn served_descriptor(given: c_int) -> c_int {
    with_served(|entry| entry.beacon.as_ref()?.descriptor()).unwrap_or(given)
}

/// Whether the channel that this thread waits on has an event, if it is a completion channel.
fn has_completion() -> Option<bool> {
    with_served(|entry| entry.object.downcast_ref().map(has_unread))
}

#[inline]
fn has_unread(channel: &CompletionChannel) -> bool {
    channel.events().inside().unread() != 0
}

/// Returns false, with errno set, if the wait has ended without an event.
fn await_event(given: c_int) -> bool {
    if has_completion() == Some(false) && !await_completion(given) {
        return false;
    }
    if has_completion() == Some(true) {
        return true;
    }
    let is_readable = peek(served_descriptor(given), &mut [], 0);
    if is_readable && let Some(beacon) = with_served(|entry| entry.beacon.clone()) {
        beacon.drop_foreign_datagram();
    }
    is_readable
}

/// Drives this thread's lanes in place of blocking in `read`. Returns false if a signal ends that.
fn await_completion(given: c_int) -> bool {
    // SAFETY: `F_GETFL` ignores its argument, and touches no memory.
    if unsafe { real_fcntl()(served_descriptor(given), libc::F_GETFL, 0) } & libc::O_NONBLOCK != 0 {
        sleeping::glance();
        return true;
    }
    while let (Some(false), fd) = (has_completion(), served_descriptor(given))
        && sleeping::begin(Awaited::One(fd))
    {
        let check =
            || c_int::from(has_completion() != Some(false) || served_descriptor(given) != fd);
        let own = [sleeping::readable(fd)];
        if sleeping::wait(&own, Awaited::One(fd), None, None, check) < 0 {
            match Errno::last().code {
                libc::EINTR if Waiter::own().has_interrupted() => return false,
                libc::EINTR => {}
                _ => break,
            }
        }
    }
    true
}

replace! { real;
    fn read: (fd: c_int, buffer: *mut c_void, len: usize) -> isize {
        read_event(fd, buffer, len)
            .or_else(|| receive_parts(fd, &one_part(buffer, len), 0).map(|(len, _)| len))
            .unwrap_or_else(|| real(fd, buffer, len))
    }
    fn write: (fd: c_int, buffer: *const c_void, len: usize) -> isize {
        serve(fd, |object| execute(object, buffer, len))
            .or_else(|| send_parts(fd, &one_part(buffer, len)))
            .unwrap_or_else(|| real(fd, buffer, len))
    }
    fn ioctl: (fd: c_int, request: c_ulong, data: *mut c_void) -> c_int {
        let control = || {
            if request as u32 == RDMA_VERBS_IOCTL
                && let Some(node) = descriptors::get::<uverbs::Commands>(fd)
            {
                return gid_queries::serve(node.0, data.cast()).map(|()| true);
            }
            let file = descriptors::get::<umad::MadFile>(fd);
            let is_served = file.map_or(Ok(false), |file| file.control(request as u32, data));
            is_served.inspect_err(|errno| errno.explain("umad_register or umad_unregister"))
        };
        match descriptors::is_listed(fd).then(|| boundary::enter(control)) {
            Some(Ok(true)) => 0,
            Some(Err(_)) => -1,
            _ => real(fd, request, data),
        }
    }
    fn fstat | fstat64: (fd: c_int, status: *mut libc::stat) -> c_int {
        disguise(real(fd, status), fd, status)
    }
    fn __fxstat | __fxstat64: (version: c_int, fd: c_int, status: *mut libc::stat) -> c_int {
        disguise(real(version, fd, status), fd, status)
    }
}

/// Serves a `read`, or gives `None` if the descriptor is not a channel or a node of ours.
#[inline]
unsafe fn read_event(fd: c_int, buffer: *mut c_void, len: usize) -> Option<isize> {
    let give = |event: &[u8]| {
        let len = len.min(event.len());
        // SAFETY: the buffer of a `read` has room for `len` bytes, and a null one is refused below.
        unsafe { ptr::copy_nonoverlapping(event.as_ptr(), buffer.cast(), len) };
        len
    };
    // A completion event that is already there costs no system call.
    if descriptors::is_listed(fd) && !buffer.is_null() {
        let claim = || {
            let channel = descriptors::get_unchecked(fd).filter(|it| has_unread(it))?;
            events::claim_completion_event(&channel)
        };
        if let Ok(Some(event)) = boundary::contain(|| Ok(claim())) {
            return Some(give(event.as_bytes()) as isize);
        }
    }
    serve(fd, |object| {
        require(!buffer.is_null(), INVALID)?;
        if let Some(channel) = object.downcast_ref::<CompletionChannel>() {
            Ok(events::claim_completion_event(channel).map(|event| give(event.as_bytes())))
        } else if let Some(context) = object.downcast_ref::<Context>() {
            context.device().inside().watch_port();
            Ok(events::claim_async_event(context).map(|event| give(event.as_bytes())))
        } else {
            let file = object.downcast_ref::<umad::MadFile>().ok_or(INVALID)?;
            file.read(len, give)
        }
    })
}

/// Runs the command that the program has written to a node.
unsafe fn execute(object: &dyn Any, buffer: *const c_void, len: usize) -> Result<Outcome> {
    require(!buffer.is_null(), INVALID)?;
    // SAFETY: the buffer of a `write` has `len` bytes. rdma-core wrote the command for the kernel,
    // so each address in it is valid for the length that goes with it.
    unsafe {
        let command = slice::from_raw_parts(buffer.cast(), len);
        if let Some(channel) = object.downcast_ref() {
            return Ok(ucma::execute(channel, &ucma::Request::parse(command)?)?.then_some(len));
        } else if let Some(file) = object.downcast_ref::<umad::MadFile>() {
            (file.write(command)).inspect_err(|errno| errno.explain("umad_send"))?;
        } else {
            require(object.is::<uverbs::Commands>(), INVALID)?;
            uverbs::execute(command)
                .inspect_err(|errno| errno.explain("ibv_create_comp_channel"))?;
        }
    }
    Ok(Some(len))
}

/// librdmacm takes only a character device for its channel, and ours is a socket. `result` is that
/// of the `fstat` that has filled in `status`.
#[inline]
unsafe fn disguise(result: c_int, fd: c_int, status: *mut libc::stat) -> c_int {
    let is_channel = || Ok(descriptors::get::<ucma::Channel>(fd).is_some());
    if result == 0 && descriptors::is_listed(fd) && boundary::enter(is_channel).unwrap_or(false) {
        // SAFETY: the `fstat` has succeeded, so `status` is valid to write.
        let status = unsafe { &mut *status };
        status.st_mode = libc::S_IFCHR | 0o666;
        status.st_rdev = rustix::fs::makedev(NODE_NUMBER.0, NODE_NUMBER.1);
    }
    result
}
