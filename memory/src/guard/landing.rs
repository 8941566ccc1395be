//! Each thread's record of the memory that it is touching, and of where a fault there resumes.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};
use std::{mem, ptr};

use rxe_rs_transport::Fault;
use sjlj2::{JumpPoint, catch_long_jump};

pub(super) const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

struct Landing {
    /// It is null except inside [`guarded`].
    point: Cell<*mut ()>,
    start: Cell<usize>,
    len: Cell<usize>,
    /// The thread takes [`SIGNALS`], and [`KEY`] leads to this record.
    is_ready: Cell<bool>,
}

thread_local! {
    static LANDING: Landing = const {
        Landing {
            point: Cell::new(ptr::null_mut()),
            start: Cell::new(0),
            len: Cell::new(0),
            is_ready: Cell::new(false),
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

/// Call it when this thread's signal mask may have changed, so that its next copy unblocks SIGSEGV
/// and SIGBUS again. It is safe in a signal handler.
pub fn forget_signal_mask() {
    with_record(|landing| landing.is_ready.set(false));
}

/// Returns only if the fault is not one that [`guarded`] waits for.
///
/// # Safety
/// The caller must be this thread's handler for the fault, and own nothing that needs dropping.
pub(super) unsafe fn jump_if_guarded(address: Option<usize>) {
    with_record(|landing| {
        let point = landing.point.get();
        if !point.is_null() && explains(landing.start.get(), landing.len.get(), address) {
            // SAFETY: a point is set only while its frame lives.
            unsafe { JumpPoint::from_raw(point).long_jump(1) }
        }
    });
}

/// Whether touching this range can fault at `address`. x86-64 gives none if it is not canonical.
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

fn with_record(visit: impl FnOnce(&Landing)) {
    let key = KEY.load(Ordering::Acquire);
    if key != NO_KEY {
        // SAFETY: the key's value is null or this thread's `LANDING`, which is never dropped.
        unsafe { libc::pthread_getspecific(key).cast::<Landing>().as_ref() }.map(visit);
    }
}

impl Landing {
    /// A fault whose signal is blocked kills the process, whatever its handler.
    #[cold]
    fn prepare(&self) {
        // SAFETY: the set is valid, and the record lasts as long as the thread.
        let is_known = unsafe {
            let mut signals = mem::zeroed();
            for signal in SIGNALS {
                libc::sigaddset(&mut signals, signal);
            }
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());
            key().is_some_and(|key| libc::pthread_setspecific(key, ptr::from_ref(self).cast()) == 0)
        };
        self.is_ready.set(is_known);
    }
}

/// It takes no lock, since a forked child could inherit one while it is held.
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
