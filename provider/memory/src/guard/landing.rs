//! Each thread's record of the memory that it is touching, and of where a fault there resumes.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};
use std::{mem, ptr};

use rxe_rs_transport::Fault;
use sjlj2::{JumpPoint, catch_long_jump};

pub(super) const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
const SIGNAL_BITS: u64 = 1 << (libc::SIGSEGV - 1) | 1 << (libc::SIGBUS - 1);

struct Landing {
    /// Where a fault resumes. The pointer is null except inside [`guarded`].
    point: Cell<*mut ()>,
    start: Cell<usize>,
    /// The start of a second range of the same length, if both sides of a copy may fault.
    other_start: Cell<Option<usize>>,
    len: Cell<usize>,
    /// The thread has [`SIGNALS`] unblocked, and [`KEY`] leads to this record.
    is_ready: Cell<bool>,
    /// The signal mask that the program gave the thread, if we have had to unblock one of [`SIGNALS`].
    programs_mask: Cell<Option<u64>>,
}

thread_local! {
    static LANDING: Landing = const {
        Landing {
            point: Cell::new(ptr::null_mut()),
            start: Cell::new(0),
            other_start: Cell::new(None),
            len: Cell::new(0),
            is_ready: Cell::new(false),
            programs_mask: Cell::new(None),
        }
    };
}

/// Signal handlers find the record through this key, because reading a shared library's
/// thread-local may allocate, and `pthread_getspecific` never does.
static KEY: AtomicU32 = AtomicU32::new(NO_KEY);
const NO_KEY: libc::pthread_key_t = !0;

/// Turns a fault in the `len` bytes from `start` into an error. `touch` must own nothing that
/// needs dropping, as a fault abandons its frame.
#[inline]
pub(super) fn guarded<T>(
    start: usize,
    len: usize,
    touch: impl FnOnce() -> T + Copy,
) -> Result<T, Fault> {
    LANDING.with(|landing| {
        if !landing.is_ready.get() {
            landing.prepare();
        }
        landing.start.set(start);
        landing.len.set(len);
        let outcome = catch_long_jump(|point| {
            landing.point.set(point.as_raw());
            compiler_fence(Ordering::SeqCst);
            let value = touch();
            compiler_fence(Ordering::SeqCst);
            value
        });
        landing.point.set(ptr::null_mut());
        match outcome {
            ControlFlow::Continue(value) => Ok(value),
            ControlFlow::Break(_) => Err(Fault::Unmapped),
        }
    })
}

/// Makes the [`guarded`] inside `call` cover as many bytes from `start` too.
#[inline]
pub(super) fn also_guarding<T>(start: usize, call: impl FnOnce() -> T) -> T {
    LANDING.with(|landing| {
        landing.other_start.set(Some(start));
        let result = call();
        landing.other_start.set(None);
        result
    })
}

/// Makes this thread's next copy unblock SIGSEGV and SIGBUS again. It is safe in a signal handler.
pub(super) fn forget_signal_mask() {
    with_record(|landing| landing.is_ready.set(false));
}

/// Runs a call by which the program reads or changes this thread's signal mask. The call finds the
/// mask that the program has set, although our copies may have unblocked two signals.
pub fn change_signal_mask<T>(call: impl FnOnce() -> T) -> T {
    with_record(|landing| {
        // A handler's return or a jump may have set another mask since.
        let is_current =
            |mask: &u64| rxe_rs_os::change_signal_mask(libc::SIG_BLOCK, 0) == mask & !SIGNAL_BITS;
        if let Some(mask) = landing.programs_mask.get().filter(is_current) {
            landing.programs_mask.set(None);
            rxe_rs_os::change_signal_mask(libc::SIG_BLOCK, mask & SIGNAL_BITS);
        }
    });
    let result = call();
    forget_signal_mask();
    result
}

/// The word of a signal set that the kernel reads, which has a bit for each signal from 1 up.
pub(super) fn bits_of(set: &mut libc::sigset_t) -> &mut u64 {
    // SAFETY: glibc's set is an array of 64-bit words, and the kernel uses the first.
    unsafe { &mut *ptr::from_mut(set).cast() }
}

/// If [`guarded`] waits for this fault, makes the thread leave its copy once the handler has returned.
/// A jump out of the handler itself would keep the handler's signal mask and floating-point state.
pub(super) fn resume_if_guarded(address: Option<usize>, context: &mut libc::ucontext_t) -> bool {
    unsafe extern "C" fn leave_copy(point: *mut ()) -> ! {
        // SAFETY: a point is set only while its frame lives, and the frames above it own nothing.
        unsafe { JumpPoint::from_raw(point).long_jump(1) }
    }
    let mut point = 0;
    with_record(|landing| {
        let is_explained = |start| explains(start, landing.len.get(), address);
        if is_explained(landing.start.get()) || landing.other_start.get().is_some_and(is_explained)
        {
            point = landing.point.get().expose_provenance();
        }
    });
    let (registers, function) = (&mut context.uc_mcontext, leave_copy as *const () as usize);
    #[cfg(target_arch = "x86_64")]
    if point != 0 {
        const RED_ZONE: i64 = 128;
        let stack = &mut registers.gregs[libc::REG_RSP as usize];
        // A function starts with the stack 8 bytes off its alignment.
        *stack = ((*stack - RED_ZONE) & !15) - 8;
        registers.gregs[libc::REG_RDI as usize] = point as i64;
        registers.gregs[libc::REG_RIP as usize] = function as i64;
    }
    #[cfg(target_arch = "aarch64")]
    if point != 0 {
        (registers.regs[0], registers.pc) = (point as u64, function as u64);
    }
    point != 0
}

/// Whether touching this range can fault at `address`, which x86-64 omits if it is not canonical.
fn explains(start: usize, len: usize, address: Option<usize>) -> bool {
    // Some faults name only the page, and AArch64 drops a pointer's top byte.
    const LEAST_PAGE: usize = 4096;
    const WITHOUT_TAG: usize = usize::MAX >> 8;
    const CANONICAL_END: usize = 1 << 47;
    let last = start.saturating_add(len.saturating_sub(1));
    let (first, last) = (start & !(LEAST_PAGE - 1), last | (LEAST_PAGE - 1));
    match address {
        Some(address) => address.wrapping_sub(first) & WITHOUT_TAG <= last - first,
        None => last >= CANONICAL_END,
    }
}

fn with_record(action: impl FnOnce(&Landing)) {
    let key = KEY.load(Ordering::Acquire);
    if key != NO_KEY {
        // SAFETY: the key's value is null or this thread's `LANDING`, which is never dropped.
        unsafe { libc::pthread_getspecific(key).cast::<Landing>().as_ref() }.map(action);
    }
}

impl Landing {
    /// Unblocks [`SIGNALS`], as a fault whose signal is blocked kills the process whatever its handler.
    #[cold]
    fn prepare(&self) {
        let before = rxe_rs_os::change_signal_mask(libc::SIG_UNBLOCK, SIGNAL_BITS);
        if before & SIGNAL_BITS != 0 {
            self.programs_mask.set(Some(before));
        }
        let record = ptr::from_ref(self).cast();
        // SAFETY: `key` came from `pthread_key_create`, and the record lasts as long as the thread.
        let is_known =
            key().is_some_and(|key| unsafe { libc::pthread_setspecific(key, record) } == 0);
        self.is_ready.set(is_known);
    }
}

/// Makes the key on first use. This takes no lock, since a forked child could inherit one that is held.
fn key() -> Option<libc::pthread_key_t> {
    /// A thread's exit empties the key, but a later destructor may still use the device.
    extern "C" fn on_thread_exit(_: *mut c_void) {
        LANDING.with(|landing| landing.is_ready.set(false));
    }
    let mut key = KEY.load(Ordering::Acquire);
    // SAFETY: the destructor's library stays loaded, and no other thread has seen a deleted key.
    unsafe {
        if key == NO_KEY
            && libc::pthread_key_create(&mut key, Some(on_thread_exit)) == 0
            && let Err(first) =
                KEY.compare_exchange(NO_KEY, key, Ordering::Release, Ordering::Acquire)
        {
            libc::pthread_key_delete(mem::replace(&mut key, first));
        }
    }
    (key != NO_KEY).then_some(key)
}

#[cfg(test)]
mod tests {
    use super::explains;

    #[test]
    fn range_explains_faults_on_its_own_pages_only() {
        let explained = [0x4fff, 0x5000, 0x6fff, 0x7000].map(|at| explains(0x5ff0, 32, Some(at)));
        assert_eq!(explained, [false, true, true, false]);
        assert!(!explains(0x5000, 0x1000, Some(0x6000)));
        assert!(explains(0x0a00_0000_0000_5000, 8, Some(0x5000)));
        assert!(explains(usize::MAX - 3, 8, Some(usize::MAX)));
    }

    #[test]
    fn only_a_non_canonical_range_explains_a_fault_with_no_address() {
        assert!(!explains(0x5000, 8, None));
        assert!(explains((1 << 47) - 4, 8, None));
    }
}
