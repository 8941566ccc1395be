//! State that a thread holds across several calls, from a start call to an end call.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Default)]
pub struct Section<T> {
    is_entered: AtomicBool,
    state: UnsafeCell<T>,
}

impl<T> Section<T> {
    /// A section is a few calls long, so waiting for one is a spin.
    pub fn enter(&self) {
        while self.is_entered.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
    }

    /// # Safety
    /// The calling thread must be inside the section.
    pub unsafe fn with<R>(&self, call: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the caller's.
        call(unsafe { &mut *self.state.get() })
    }

    pub fn leave(&self) {
        self.is_entered.store(false, Ordering::Release);
    }
}
