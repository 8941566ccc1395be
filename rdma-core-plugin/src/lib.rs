//! The C face of rxe-rs: a verbs provider for libibverbs, and a preload shim for the parts of the
//! kernel that rdma-core reaches past its providers.
//!
//! It only translates, and holds no RDMA logic. The modules that face C allow `unsafe`.

#[macro_use]
mod boundary;
mod device;
mod shim;
mod verbs;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic that was caught at the boundary must not fail every later call.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
