//! Living in another program's process: its forks, signals and thread cancellation.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;
use std::fs::File;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, Once};
use std::thread::{self, JoinHandle};
use std::{io, mem, ptr};

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::lock;

static FORKS: AtomicU32 = AtomicU32::new(1);
static PRIVATE_FDS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    static HELD_OVER_FORK: Cell<Option<MutexGuard<'static, Vec<RawFd>>>> = const { Cell::new(None) };
}

/// Never 0, and different in a forked child once a [`Private`] has been made.
pub(crate) fn generation() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

/// A descriptor that a forked child does not keep, since it would hold our share of the port.
/// The child must not use or drop it.
#[derive(Debug)]
pub(crate) struct Private<T: AsRawFd>(T);

impl<T: AsRawFd> Private<T> {
    pub fn new(owner: T) -> Self {
        static WATCH_FORKS: Once = Once::new();
        // SAFETY: the handlers are functions of this library, which stays loaded.
        WATCH_FORKS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        lock(&PRIVATE_FDS).push(owner.as_raw_fd());
        Self(owner)
    }
}

impl<T: AsRawFd> Drop for Private<T> {
    fn drop(&mut self) {
        lock(&PRIVATE_FDS).retain(|&fd| fd != self.0.as_raw_fd());
    }
}

impl<T: AsRawFd> Deref for Private<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd> DerefMut for Private<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

extern "C" fn before_fork() {
    HELD_OVER_FORK.set(Some(lock(&PRIVATE_FDS)));
}

extern "C" fn in_parent() {
    HELD_OVER_FORK.take();
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    for fd in HELD_OVER_FORK
        .take()
        .iter_mut()
        .flat_map(|fds| fds.drain(..))
    {
        // SAFETY: its owner is inside an engine, which the child can no longer lock or drop.
        unsafe { rustix::io::close(fd) };
    }
}

/// Holds off `pthread_cancel`, which would unwind through Rust at the next libc call.
pub struct Uncancellable(c_int);

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old_state: *mut c_int) -> c_int;
}

impl Uncancellable {
    const DISABLE: c_int = 1;

    pub fn begin() -> Self {
        let mut before = 0;
        // SAFETY: `before` is valid to write.
        unsafe { pthread_setcancelstate(Self::DISABLE, &mut before) };
        Self(before)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        // SAFETY: the state is one that the call gave us, and `self.0` is valid to write.
        unsafe { pthread_setcancelstate(self.0, &mut self.0) };
    }
}

/// Starts a thread that takes none of the program's signals, and runs promptly when woken.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // SAFETY: both sets are valid, and the caller's mask is put back.
    unsafe {
        let (mut blocked, mut before) = mem::zeroed();
        libc::sigfillset(&mut blocked);
        libc::sigdelset(&mut blocked, libc::SIGSEGV);
        libc::sigdelset(&mut blocked, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut before);
        let thread = thread::Builder::new().name("rxe-rs".into()).spawn(|| {
            shorten_time_slice();
            work();
        });
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        thread
    }
}

/// From Linux 6.12, a thread with a shorter slice preempts one that spins on its core.
fn shorten_time_slice() {
    const SLICE_NANOS: u64 = 100_000;
    // SAFETY: both calls get a `sched_attr` and its true size.
    unsafe {
        let mut attr: libc::sched_attr = mem::zeroed();
        let size = size_of::<libc::sched_attr>();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) == 0 {
            attr.sched_runtime = SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
        }
    }
}

/// sysfs cannot tell, as it may show another network namespace.
pub(crate) fn interface_mtu(name: &str) -> io::Result<usize> {
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    // SAFETY: zeroes are a valid `ifreq`, the name keeps its terminator, and the call sets the MTU.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1]
            .iter_mut()
            .zip(name.bytes())
        {
            *to = from as _;
        }
        match libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU, &raw mut request) {
            0 => Ok(request.ifr_ifru.ifru_mtu as usize),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

pub(crate) fn enable_option(socket: &impl AsRawFd, level: c_int, name: c_int) -> io::Result<()> {
    set_option(socket, level, name, 1)
}

/// For the integer options that socket2 lacks.
pub(crate) fn set_option(
    socket: &impl AsRawFd,
    level: c_int,
    name: c_int,
    value: c_int,
) -> io::Result<()> {
    let (pointer, len) = (
        (&raw const value).cast(),
        size_of::<c_int>() as libc::socklen_t,
    );
    // SAFETY: the pointer and length are those of `value`.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn attach_steering(socket: RawFd, program: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_ptr().cast_mut(),
    };
    let (pointer, len) = (
        (&raw const program).cast(),
        size_of_val(&program) as libc::socklen_t,
    );
    // SAFETY: the pointers and lengths are those of `program`, which the kernel only reads.
    match unsafe {
        libc::setsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_ATTACH_REUSEPORT_CBPF,
            pointer,
            len,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// From the kernel, so that neither a peer nor a forked twin can foresee it.
pub(crate) fn random() -> u32 {
    let mut bytes = [0; 4];
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })
    .expect("Linux has getrandom");
    u32::from_ne_bytes(bytes)
}

fn range_lock(
    file: &File,
    command: c_int,
    kind: c_int,
    range: Range<u64>,
) -> io::Result<libc::flock> {
    let (l_start, l_len) = (range.start as i64, (range.end - range.start) as i64);
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start,
        l_len,
        l_pid: 0,
    };
    // SAFETY: both commands take a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        0 => Ok(lock),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Takes or frees a read lock that belongs to the open file.
pub(crate) fn set_lock(file: &File, range: Range<u64>, held: bool) -> io::Result<()> {
    range_lock(
        file,
        libc::F_OFD_SETLK,
        if held { libc::F_RDLCK } else { libc::F_UNLCK },
        range,
    )
    .map(drop)
}

/// A byte in `range` that someone else has locked.
pub(crate) fn find_lock(file: &File, range: Range<u64>) -> Option<u64> {
    let found = range_lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, range.clone()).ok()?;
    (c_int::from(found.l_type) != libc::F_UNLCK).then_some(range.start.max(found.l_start as u64))
}
