//! The libc functions that the preloaded library replaces.
//!
//! `pthread_cancel` unwinds through a blocked call, so they are `C-unwind`, and hold nothing that
//! needs dropping while they are in the real function.

#![allow(unsafe_code)]

/// The definition that ours hides, looked up once.
macro_rules! real {
    ($name:ident: fn($($argument:ty),*) -> $result:ty) => {{
        use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
        static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
        if ADDRESS.load(Relaxed).is_null() {
            ADDRESS.store(libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast()), Relaxed);
        }
        std::mem::transmute::<*mut c_void, unsafe extern "C-unwind" fn($($argument),*) -> $result>(ADDRESS.load(Relaxed))
    }};
}

mod by_descriptor;
mod by_path;
mod lifetime;
