//! Loads and stores that have a gate, as the system call has.
//!
//! Each is a restartable sequence, which checks the gate and ends with one instruction that copies. A
//! thread that loses its core or gets a signal inside a sequence never goes on there: Linux sends it
//! to the sequence's abort handler. So a target that has changed its open page, and has then seen the
//! thread off its core, knows that no store will follow.

#![allow(unsafe_code)]
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

use std::sync::atomic::AtomicU64;

/// What must hold in the target's directory for a copy to start.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub open_page: &'a AtomicU64,
    /// The page in our announcement, which must still be the open one.
    pub page: u64,
    /// The first word of the target's robust mutex, where glibc and Linux keep the holder's ID.
    pub presence: &'a AtomicU64,
}

/// How a copy moves its bytes.
#[derive(Clone, Copy)]
pub enum Move {
    /// This many bytes, in any order. Some may have been copied even if the copy fails.
    Bytes(usize),
    /// One store of 1, 2, 4 or 8 bytes, which has not been made if the copy fails.
    Word(usize),
}

/// This thread's `struct rseq`, which glibc has registered with the kernel.
#[derive(Clone, Copy)]
pub struct Sequencer(*mut u64);

#[cfg(target_arch = "x86_64")]
impl Sequencer {
    /// There is none before glibc 2.35, under valgrind, or if the program has turned glibc's off.
    #[inline]
    pub fn of_this_thread() -> Option<Self> {
        let (offset, size, thread): (*const isize, *const u32, *mut u64);
        // SAFETY: the loader fills in each weak symbol's address or null, and glibc's thread control
        // block starts with its own address. The area lies at that offset from it, unless its size is 0.
        unsafe {
            std::arch::asm!(
                ".weak __rseq_offset",
                ".weak __rseq_size",
                "mov {offset}, qword ptr [rip + __rseq_offset@GOTPCREL]",
                "mov {size}, qword ptr [rip + __rseq_size@GOTPCREL]",
                "mov {thread}, qword ptr fs:[0]",
                offset = out(reg) offset,
                size = out(reg) size,
                thread = out(reg) thread,
                options(nostack, readonly, preserves_flags),
            );
            size.as_ref().filter(|&&size| size != 0)?;
            let area = thread.byte_offset(*offset.as_ref()?);
            // The area's second field is the thread's core, or negative if it is not registered.
            (area.cast::<i32>().add(1).read_volatile() >= 0).then_some(Self(area))
        }
    }

    /// Returns false if the gate is shut, or if the thread has been interrupted.
    ///
    /// # Safety
    /// Whatever is mapped in the two ranges must be ours to read and to write, and a fault be caught.
    #[inline(never)]
    pub unsafe fn copy(self, pass: &Pass, from: usize, to: usize, what: Move) -> bool {
        /// The kernel demands these four bytes, which glibc has chosen, before an abort handler.
        const SIGNATURE: u32 = 0x5305_3053;
        const HOLDER_BITS: u32 = 0x3fff_ffff;
        let (Move::Bytes(len) | Move::Word(len)) = what;
        let mut is_done = 0u32;
        // The copy must be a sequence's last instruction, or a finished copy could be taken for an
        // aborted one, and a WRITE's last word could land twice.
        macro_rules! sequence {
            ($copy:literal) => {
                std::arch::asm!(
                    // This is the `struct rseq_cs`: a version and flags, the start, the length and the handler.
                    ".pushsection .data.rel.ro.rxe_rs_sequences, \"aw\"",
                    ".balign 32",
                    "2: .quad 0, 3f, 4f - 3f, 5f",
                    ".popsection",
                    "lea {scratch}, [rip + 2b]",
                    "mov qword ptr [{area} + 8], {scratch}",
                    "3: cmp qword ptr [{open_page}], {page}",
                    "jne 5f",
                    "test dword ptr [{presence}], {holder_bits}",
                    "jz 5f",
                    $copy,
                    "4: mov {is_done:e}, 1",
                    "jmp 5f",
                    // These bytes make the signature the operand of an instruction, for disassemblers.
                    ".byte 0x0f, 0xb9, 0x3d",
                    ".long {signature}",
                    "5: mov qword ptr [{area} + 8], 0",
                    area = in(reg) self.0,
                    open_page = in(reg) pass.open_page.as_ptr(),
                    page = in(reg) pass.page,
                    presence = in(reg) pass.presence.as_ptr(),
                    is_done = inout(reg) is_done,
                    scratch = out(reg) _,
                    holder_bits = const HOLDER_BITS,
                    signature = const SIGNATURE,
                    inout("rsi") from => _,
                    inout("rdi") to => _,
                    inout("rcx") len => _,
                    options(nostack),
                )
            };
        }
        // SAFETY: the area is this thread's, since a `Sequencer` is not `Send`. Our contract covers the
        // `len` bytes that are copied. On x86 no store overtakes those of an earlier string instruction.
        unsafe {
            match what {
                Move::Word(8) => sequence!("movsq"),
                Move::Word(4) => sequence!("movsd"),
                Move::Word(2) => sequence!("movsw"),
                Move::Word(_) => sequence!("movsb"),
                Move::Bytes(_) => sequence!("rep movsb"),
            }
        }
        is_done != 0
    }
}

/// Other CPUs keep the system call.
#[cfg(not(target_arch = "x86_64"))]
impl Sequencer {
    pub fn of_this_thread() -> Option<Self> {
        None
    }

    /// # Safety
    /// Any call is safe, as it copies nothing.
    pub unsafe fn copy(self, _: &Pass, _: usize, _: usize, _: Move) -> bool {
        false
    }
}
