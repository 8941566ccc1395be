//! The copy of a direct access, which passes the target's gate first. It is one system call, or else
//! goes through our view of the target's memory.

#![allow(unsafe_code)]

use std::{io, ptr};

use libc::iovec;
use rxe_rs_transport::limits;

use super::announcements::Requester;
use super::restartable::{Move, Pass, Sequencer};
use crate::guard;

/// What direct access asks of the kernel. A simulation stops and kills processes at these points.
pub trait Kernel: Send + Sync {
    /// Runs `call`, which copies `len` bytes.
    fn copy(&self, len: usize, call: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()>;
    /// Whether a requester is known to be outside its copy, or sure to start that copy afresh.
    fn is_outside_copy(&self, requester: Requester) -> bool;
    /// A region is mapped after this many copies, whose system calls cost about as much as mapping it.
    fn copies_before_mapping(&self) -> u32 {
        512
    }
}

pub struct Linux;

impl Kernel for Linux {
    fn copy(&self, _: usize, call: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        call()
    }

    fn is_outside_copy(&self, requester: Requester) -> bool {
        let copies = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
        // Only the loss of its core ends a thread's restartable sequence.
        rxe_rs_os::is_outside_calls(requester.thread, &copies)
            && (!requester.has_views || rxe_rs_os::has_left_core(requester.thread))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Write,
    Read,
}

fn part(address: usize, len: usize) -> iovec {
    iovec {
        iov_base: ptr::with_exposed_provenance_mut(address),
        iov_len: len,
    }
}

/// The local iovecs of a copy. The first is for the gate, and the last for a WRITE's last word.
pub struct Parts {
    all: [iovec; limits::SGES as usize + 2],
    count: usize,
    len: usize,
}

impl Parts {
    #[inline]
    pub fn new() -> Self {
        Self {
            all: [part(0, 0); _],
            count: 1,
            len: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, start: *const u8, len: usize) {
        self.all[self.count] = part(start.expose_provenance(), len);
        (self.count, self.len) = (self.count + 1, self.len + len);
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The length of the last word of a WRITE that ends at this address of the target's.
    #[inline]
    fn last_word(&self, end: usize) -> usize {
        (1 << end.trailing_zeros().min(3)).min(self.all[self.count - 1].iov_len)
    }

    /// Gives a WRITE's last word its own iovec, so that it lands last. Returns the word's length.
    fn split_last_word(&mut self, end: usize) -> usize {
        let (word, last) = (self.last_word(end), &mut self.all[self.count - 1]);
        last.iov_len -= word;
        self.all[self.count] = part(last.iov_base.addr() + last.iov_len, word);
        self.count += 1;
        word
    }

    /// Copies to or from `address` in a view, and returns whether that worked. If not, the system call
    /// must start afresh. Some of the bytes may have been copied by then, but not a WRITE's last word.
    ///
    /// # Safety
    /// The view must have [`Self::len`] bytes from `address`. For [`Direction::Read`], whatever is
    /// mapped in the parts must be the device's to write.
    #[inline]
    pub unsafe fn copy_through_view(
        &self,
        direction: Direction,
        pass: &Pass,
        address: usize,
    ) -> bool {
        let Some(sequencer) = Sequencer::of_this_thread() else {
            return false;
        };
        let (mut theirs, end) = (address, address + self.len);
        self.all[1..self.count].iter().all(|part| {
            let (ours, len) = (part.iov_base.addr(), part.iov_len);
            let (from, to, word) = match direction {
                Direction::Read => (theirs, ours, 0),
                Direction::Write if theirs + len < end => (ours, theirs, 0),
                // One store cannot write 3, 5, 6 or 7 bytes.
                Direction::Write => (ours, theirs, 1 << self.last_word(end).ilog2()),
            };
            let body = len - word;
            theirs += len;
            // SAFETY: one range is a part and the other lies in the view. The guard catches a fault.
            let copy = || unsafe {
                if direction == Direction::Write {
                    map_by_loading(to, len);
                }
                (body == 0 || sequencer.copy(pass, from, to, Move::Bytes(body)))
                    && (word == 0 || sequencer.copy(pass, from + body, to + body, Move::Word(word)))
            };
            guard::between(from, to, len, copy) == Ok(true)
        })
    }

    /// A fault on either side is an error, after which some of the bytes may have been copied.
    ///
    /// # Safety
    /// For [`Direction::Read`], whatever is mapped in the parts must be the device's to write.
    pub unsafe fn copy(
        &mut self,
        direction: Direction,
        process: u32,
        gate: usize,
        address: usize,
    ) -> io::Result<()> {
        let mut gate_byte = 0u8;
        self.all[0] = part((&raw mut gate_byte).expose_provenance(), 1);
        let end = address.wrapping_add(self.len);
        let (call, word) = match direction {
            Direction::Read => (libc::SYS_process_vm_readv, 0),
            Direction::Write => (libc::SYS_process_vm_writev, self.split_last_word(end)),
        };
        // On x86 the copies of two local iovecs stay in order. Other CPUs need a remote iovec for the
        // last word too, as the kernel's locks between two of them order the copies. That costs 0.5 µs.
        let word = if cfg!(target_arch = "x86_64") {
            0
        } else {
            word
        };
        let (body, last) = (self.len - word, end.wrapping_sub(word));
        let remote = [part(gate, 1), part(address, body), part(last, word)];
        // SAFETY: both iovec lists outlive the call, and the kernel checks every address in them. A
        // READ writes only `gate_byte` and the parts, which this function's contract makes writable.
        let copied = unsafe {
            let (local, no_flags) = (self.all.as_ptr(), 0usize);
            let (process, remote) = (process as usize, remote.as_ptr());
            libc::syscall(call, process, local, self.count, remote, 3usize, no_flags)
        };
        match usize::try_from(copied) {
            Ok(copied) if copied == 1 + self.len => Ok(()),
            Ok(_) => Err(io::Error::from_raw_os_error(libc::EFAULT)),
            Err(_) => Err(io::Error::last_os_error()),
        }
    }
}

/// Makes the kernel map the pages that a long WRITE will need in a view. A store's fault maps one page
/// and a load's maps 64 KiB, so without this the first WRITE to them is four times slower than the
/// system call. A short WRITE would only fetch its cache line twice.
///
/// # Safety
/// The range must lie in a view, and a fault be caught.
#[inline]
unsafe fn map_by_loading(start: usize, len: usize) {
    const LEAST_LEN: usize = 4 << 10;
    const FAULT_AROUND: usize = 64 << 10;
    let mut address = start;
    while len >= LEAST_LEN && address < start + len {
        // SAFETY: the byte is in the range, and no reference to it is formed.
        unsafe { ptr::with_exposed_provenance::<u8>(address).read_volatile() };
        address = (address + 1).next_multiple_of(FAULT_AROUND);
    }
}

/// Fails if this process may not call `process_vm_readv` and `process_vm_writev`, as under seccomp.
pub fn try_copying() -> io::Result<()> {
    let mut bytes = [0u8; 3];
    let start = bytes.as_mut_ptr();
    for direction in [Direction::Read, Direction::Write] {
        let (mut parts, gate) = (Parts::new(), start.expose_provenance() + 1);
        parts.push(start, 1);
        // SAFETY: the part, the gate and the remote byte are the three elements of our own `bytes`.
        unsafe { parts.copy(direction, std::process::id(), gate, gate + 1) }?;
    }
    Ok(())
}
