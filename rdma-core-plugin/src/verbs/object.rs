//! A verbs object: the struct that C sees, followed by the Rust object behind it.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering};

use rxe_rs_verbs_abi::verbs::ibv_context;

use super::context::Context;
use crate::boundary::{INVALID, Result};
use crate::lock;

#[repr(C)]
pub struct Object<C, R> {
    /// libibverbs and the program write to it.
    c: UnsafeCell<C>,
    /// Events that the program has read, and must acknowledge before the object goes.
    events_read: AtomicU32,
    context: *mut ibv_context,
    rust: R,
}

/// Frees an object that its context has outlived.
pub type Destructor = unsafe fn(usize);

impl<C: 'static, R: 'static> Object<C, R> {
    /// `make` gets the object's address, which is its tag in events.
    pub unsafe fn create<P>(
        context: *mut ibv_context,
        make: impl FnOnce(&Context, u64) -> Result<(C, R)>,
    ) -> Result<*mut P> {
        // SAFETY: the verbs contract.
        let state = unsafe { Context::of(context)? };
        let mut place = Box::<Self>::new_uninit();
        let (c, rust) = make(state, place.as_mut_ptr().expose_provenance() as u64)?;
        let object = Self {
            c: UnsafeCell::new(c),
            events_read: AtomicU32::new(0),
            context,
            rust,
        };
        let object = Box::into_raw(Box::write(place, object));
        let destructor: Destructor = |address| {
            // SAFETY: the table holds only live objects of this type.
            drop(unsafe { Box::from_raw(std::ptr::with_exposed_provenance_mut::<Self>(address)) });
        };
        lock(&state.objects).insert(object.expose_provenance(), destructor);
        Ok(object.cast())
    }

    /// `P` is `C`, or the public struct that `C` starts with.
    #[inline]
    pub unsafe fn get<'a, P>(pointer: *mut P) -> Result<&'a R> {
        // SAFETY: the verbs contract.
        unsafe { pointer.cast::<Self>().as_ref() }
            .map(|object| &object.rust)
            .ok_or(INVALID)
    }

    /// For a call that the program may not make while it uses the object otherwise.
    pub unsafe fn get_mut<'a, P>(pointer: *mut P) -> Result<&'a mut R> {
        // SAFETY: the verbs contract.
        unsafe { pointer.cast::<Self>().as_mut() }
            .map(|object| &mut object.rust)
            .ok_or(INVALID)
    }

    /// The context of the object, and the Rust object.
    pub unsafe fn with_context<'a, P>(pointer: *mut P) -> Result<(*mut ibv_context, &'a R)> {
        // SAFETY: the verbs contract.
        unsafe { pointer.cast::<Self>().as_ref() }
            .map(|object| (object.context, &object.rust))
            .ok_or(INVALID)
    }

    /// # Safety
    /// `tag` must be that of a live object of this type.
    pub unsafe fn count_event(tag: u64) {
        let object = std::ptr::with_exposed_provenance::<Self>(tag as usize);
        // SAFETY: the caller's.
        unsafe { (*object).events_read.fetch_add(1, Ordering::Relaxed) };
    }

    /// Drops the Rust object, which withdraws unread events, then lets `await_acks` wait for
    /// those that were read.
    pub unsafe fn destroy<P>(pointer: *mut P, await_acks: impl FnOnce(u32)) -> Result<()> {
        let object = pointer.cast::<Self>();
        // SAFETY: the verbs contract. The Rust object is dropped once, apart from its box.
        unsafe {
            let (context, _) = Self::with_context(pointer)?;
            lock(&Context::of(context)?.objects).remove(&object.addr());
            (&raw mut (*object).rust).drop_in_place();
            await_acks((*object).events_read.load(Ordering::Relaxed));
            drop(Box::from_raw(object.cast::<MaybeUninit<Self>>()));
        }
        Ok(())
    }
}

/// Waits on an object's own mutex and condition, which libibverbs' ack functions signal.
pub unsafe fn wait_until<M, C>(mutex: *mut M, condition: *mut C, is_done: impl Fn() -> bool) {
    // SAFETY: the caller passes the pthread objects of a live verbs object.
    unsafe {
        libc::pthread_mutex_lock(mutex.cast());
        while !is_done() {
            libc::pthread_cond_wait(condition.cast(), mutex.cast());
        }
        libc::pthread_mutex_unlock(mutex.cast());
    }
}
