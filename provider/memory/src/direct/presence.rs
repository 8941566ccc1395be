//! A word of the directory that shows whether the target is still there.
//!
//! A view of the target's memory outlasts the target. So a thread of the target holds a robust mutex,
//! whose word the kernel clears before anyone can learn that the process has died or called `exec`.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use libc::pthread_mutex_t;

use super::exposure::Exposure;

/// Neighbours copy through their views only while this value and the thread that made it live.
pub struct Presence(Arc<Exposure>, PhantomData<*const ()>);

fn mutex_in(words: &[AtomicU64; 7]) -> *mut pthread_mutex_t {
    const { assert!(size_of::<pthread_mutex_t>() <= size_of::<[AtomicU64; 7]>()) };
    words.as_ptr().cast_mut().cast()
}

impl Presence {
    /// Only the first call for an exposure can succeed.
    pub fn show(exposure: &Arc<Exposure>) -> Option<Self> {
        let [words @ .., is_taken] = exposure.layout.presence();
        (is_taken.swap(1, Relaxed) == 0).then_some(())?;
        let (mutex, mut attributes) = (mutex_in(words), MaybeUninit::uninit());
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the first call initialises the attributes. No other thread gets here for these
        // words, and the `Arc` keeps them mapped until the mutex is unlocked.
        let is_held = unsafe {
            libc::pthread_mutexattr_init(attributes) == 0
                && libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST) == 0
                && libc::pthread_mutex_init(mutex, attributes) == 0
                && libc::pthread_mutex_lock(mutex) == 0
        };
        is_held.then(|| Self(exposure.clone(), PhantomData))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let [words @ .., _] = self.0.layout.presence();
        // SAFETY: `show` has locked the mutex on this thread, since a `Presence` is not `Send`.
        unsafe { libc::pthread_mutex_unlock(mutex_in(words)) };
    }
}
