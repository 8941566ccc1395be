//! The `context` and `handle` fields, by which a NIC's driver names an object to the kernel.
//! A call that would go to the kernel fails if the program has overwritten them.

use rxe_rs_verbs_abi::verbs::*;

use super::object::{Object, Verbs};
use crate::boundary::{Errno, Result};

/// The handle of the object that has this tag.
pub fn of(tag: u64) -> u32 {
    (tag / align_of::<usize>() as u64) as u32
}

pub trait Named {
    /// # Safety
    /// `this` must be valid to read.
    unsafe fn name(this: *const Self) -> (*mut ibv_context, u32);
}

macro_rules! named {
    ($($type:ty),*) => {$(
        impl Named for $type {
            unsafe fn name(this: *const Self) -> (*mut ibv_context, u32) {
                // SAFETY: the caller's.
                unsafe { ((*this).context, (*this).handle) }
            }
        }
    )*};
}

named!(ibv_ah, ibv_cq, ibv_mr, ibv_mw, ibv_pd, ibv_qp, ibv_srq);

impl<C: Verbs, R: 'static> Object<C, R> {
    /// As [`Self::get`], for a call that is not on the fast path.
    pub unsafe fn look_up<'a, P: Named>(pointer: *mut P) -> Result<&'a R> {
        // SAFETY: the verbs contract.
        unsafe { Self::look_up_with_context(pointer) }.map(|(_, rust)| rust)
    }

    pub unsafe fn look_up_with_context<'a, P: Named>(
        pointer: *mut P,
    ) -> Result<(*mut ibv_context, &'a R)> {
        // SAFETY: the verbs contract. A null pointer fails before it is read.
        unsafe {
            let (context, rust) = Self::with_context(pointer)?;
            ensure!(
                P::name(pointer) == (context, of(pointer.addr() as u64)),
                Errno::new(libc::ENOENT),
                "the program has overwritten the object's handle or context"
            )?;
            Ok((context, rust))
        }
    }
}
