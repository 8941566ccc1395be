//! The replaced functions that change a thread's signal mask, which our copies depend on.

use std::ffi::c_int;

use libc::sigset_t;

use super::real::real;

macro_rules! mask_setters {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
            // SAFETY: the arguments are the caller's.
            let result = unsafe { real!($name: fn(c_int, *const sigset_t, *mut sigset_t) -> c_int)(how, set, old) };
            rxe_rs_memory::forget_signal_mask();
            result
        }
    )*};
}

mask_setters!(sigprocmask, pthread_sigmask);
