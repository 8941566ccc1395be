//! A verbs object: the struct that C sees, followed by the Rust object behind it.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use rxe_rs_os::log::{Kind, Weight, explain, is_strict, report_finding};
use rxe_rs_verbs_abi::driver::{verbs_mr, verbs_qp};
use rxe_rs_verbs_abi::extended::*;
use rxe_rs_verbs_abi::verbs::*;

use super::context::Context;
use super::inventory::Class;
use crate::boundary::{Result, null};

#[repr(C)]
pub struct Object<C, R> {
    /// libibverbs and the program write to it.
    c: UnsafeCell<C>,
    /// Events that the program has read, and must acknowledge before the object goes.
    events_read: AtomicU32,
    context: *mut ibv_context,
    rust: R,
}

/// The struct of a verbs object.
pub trait Verbs: 'static {
    const NAME: &'static str;

    /// The mutex, the condition and the count that libibverbs' ack functions use.
    ///
    /// # Safety
    /// `this` must be valid, and the count is exact only under the mutex.
    unsafe fn acknowledgements(_this: *mut Self) -> Option<(*mut c_void, *mut c_void, u32)> {
        None
    }
}

macro_rules! verbs {
    ($($type:ty = $name:literal $(, $public:ty: $($count:ident)+)?;)*) => {$(
        impl Verbs for $type {
            const NAME: &'static str = $name;
            $(unsafe fn acknowledgements(this: *mut Self) -> Option<(*mut c_void, *mut c_void, u32)> {
                let this = this.cast::<$public>();
                // SAFETY: the caller's, and the struct starts with the public one.
                unsafe {
                    let count = 0u32 $(.wrapping_add((*this).$count))+;
                    Some(((&raw mut (*this).mutex).cast(), (&raw mut (*this).cond).cast(), count))
                }
            })?
        }
    )*};
}

verbs! {
    ibv_ah = "AH";
    ibv_cq_ex = "CQ", ibv_cq: comp_events_completed async_events_completed;
    ibv_dm = "device memory";
    ibv_mw = "window";
    ibv_pd = "PD";
    ibv_srq = "SRQ", ibv_srq: events_completed;
    ibv_td = "thread domain";
    ibv_xrcd = "XRC domain";
    verbs_mr = "MR";
    verbs_qp = "QP", ibv_qp: events_completed;
}

impl<C: Verbs, R: 'static> Object<C, R> {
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
        let class = Class {
            name: C::NAME,
            destroy: |address| {
                // SAFETY: the table holds only live objects of this type.
                drop(unsafe {
                    Box::from_raw(std::ptr::with_exposed_provenance_mut::<Self>(address))
                })
            },
            // SAFETY: likewise.
            unacknowledged: |address| unsafe {
                Self::unacknowledged(std::ptr::with_exposed_provenance_mut(address))
            },
        };
        (state.objects).with(|objects| objects.insert(object.expose_provenance(), class));
        Ok(object.cast())
    }

    /// `P` is `C`, or the public struct that `C` starts with.
    #[inline]
    pub unsafe fn get<'a, P>(pointer: *mut P) -> Result<&'a R> {
        // SAFETY: the verbs contract.
        unsafe { pointer.cast::<Self>().as_ref() }
            .map(|object| &object.rust)
            .ok_or_else(null::<P>)
    }

    /// For a call that the program may not make while it uses the object otherwise.
    pub unsafe fn get_mut<'a, P>(pointer: *mut P) -> Result<&'a mut R> {
        // SAFETY: the verbs contract.
        unsafe { pointer.cast::<Self>().as_mut() }
            .map(|object| &mut object.rust)
            .ok_or_else(null::<P>)
    }

    /// The context of the object, and the Rust object.
    pub unsafe fn with_context<'a, P>(pointer: *mut P) -> Result<(*mut ibv_context, &'a R)> {
        // SAFETY: the verbs contract.
        unsafe { pointer.cast::<Self>().as_ref() }
            .map(|object| (object.context, &object.rust))
            .ok_or_else(null::<P>)
    }

    /// # Safety
    /// `tag` must be that of a live object of this type.
    pub unsafe fn count_event(tag: u64) {
        let object = std::ptr::with_exposed_provenance::<Self>(tag as usize);
        // SAFETY: the caller's.
        unsafe { (*object).events_read.fetch_add(1, Ordering::Relaxed) };
    }

    /// It reads nothing of the Rust object.
    pub unsafe fn unacknowledged(object: *mut Self) -> u32 {
        // SAFETY: the caller passes an object whose C struct is live.
        unsafe {
            let read = (*object).events_read.load(Ordering::Relaxed);
            C::acknowledgements(object.cast()).map_or(0, |(.., count)| read.wrapping_sub(count))
        }
    }

    /// Another thread may be about to acknowledge, so only a long wait is a mistake.
    unsafe fn await_acknowledgements(object: *mut Self) {
        let patience =
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + Duration::from_secs(1);
        let mut deadline = Some(libc::timespec {
            tv_sec: patience.as_secs() as _,
            tv_nsec: patience.subsec_nanos().into(),
        });
        // SAFETY: the caller passes an object whose C struct is live, with its pthread objects.
        unsafe {
            let Some((mutex, condition, _)) = C::acknowledgements(object.cast()) else {
                return;
            };
            libc::pthread_mutex_lock(mutex.cast());
            while let count @ 1.. = Self::unacknowledged(object) {
                let Some(at) = deadline else {
                    libc::pthread_cond_wait(condition.cast(), mutex.cast());
                    continue;
                };
                if libc::pthread_cond_timedwait(condition.cast(), mutex.cast(), &at) != 0 {
                    deadline = None;
                    let text = || {
                        format!(
                            "destroying a {} waits for {count} events that were never acknowledged: call ibv_ack_cq_events or ibv_ack_async_event for each",
                            C::NAME
                        )
                    };
                    match is_strict() {
                        true => report_finding(Kind::new("unacknowledged", ()), text),
                        false => explain(Weight::Mistake, Kind::new("unacknowledged", ()), text),
                    }
                }
            }
            libc::pthread_mutex_unlock(mutex.cast());
        }
    }

    /// Drops the Rust object, which withdraws unread events, then waits for those that were read.
    pub unsafe fn destroy<P>(pointer: *mut P) -> Result<()> {
        let object = pointer.cast::<Self>();
        // SAFETY: the verbs contract. The Rust object is dropped once, apart from its box.
        unsafe {
            let (context, _) = Self::with_context(pointer)?;
            (Context::of(context)?.objects).with(|objects| objects.remove(&object.addr()));
            (&raw mut (*object).rust).drop_in_place();
            Self::await_acknowledgements(object);
            drop(Box::from_raw(object.cast::<MaybeUninit<Self>>()));
        }
        Ok(())
    }
}
