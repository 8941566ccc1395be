//! Locks that a forked child never finds held.
//!
//! A child has only the thread that forked, so a lock that another thread held stays locked for
//! ever. Every lock of the plugin that a child may take is therefore one of these two kinds.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, RwLock, RwLockWriteGuard, TryLockError};

use rxe_rs_provider::internal::lock;

/// `fork` takes it to write, and so waits for every [`BriefLock`].
static GATE: RwLock<()> = RwLock::new(());
static GENERATION: AtomicU32 = AtomicU32::new(0);
static OWNER: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static HELD_OVER_FORK: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
}

/// State that a child inherits whole, because `fork` waits until nobody is using it.
#[derive(Default)]
pub struct BriefLock<T>(Mutex<T>);

impl<T> BriefLock<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// `work` must take no other lock, and so must neither call the provider nor drop its objects.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _gate = GATE.read();
        work(&mut lock(&self.0))
    }

    /// For an exit, which may come from a signal handler that interrupted the holder.
    pub fn try_with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let _gate = GATE.try_read().ok()?;
        Some(work(&mut *self.0.try_lock().ok()?))
    }
}

/// State whose lock may be held across calls to the provider, and so cannot make `fork` wait. A
/// child that finds it held starts afresh.
pub struct PerProcess<T: 'static>(BriefLock<Option<(u32, &'static Mutex<T>)>>);

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(BriefLock::new(None))
    }

    pub fn lock(&self) -> MutexGuard<'static, T> {
        lock(self.0.with(Self::current))
    }

    /// As [`BriefLock::try_with`].
    pub fn try_lock(&self) -> Option<MutexGuard<'static, T>> {
        self.0.try_with(Self::current)?.try_lock().ok()
    }

    fn current(slot: &mut Option<(u32, &'static Mutex<T>)>) -> &'static Mutex<T> {
        let generation = GENERATION.load(Relaxed);
        let is_held = |state: &Mutex<T>| matches!(state.try_lock(), Err(TryLockError::WouldBlock));
        let state = match *slot {
            Some((used_in, state)) if used_in == generation || !is_held(state) => state,
            _ => Box::leak(Box::default()),
        };
        slot.insert((generation, state)).1
    }
}

/// Fills `cell` unless another thread has. The value is made beforehand, so that no child finds
/// the cell half filled.
pub fn publish<T>(cell: &OnceLock<T>, value: T) -> &T {
    let mut value = Some(value);
    let _gate = GATE.read();
    cell.get_or_init(|| value.take().expect("it is taken once"))
}

/// A child of `vfork` shares our memory, but has descriptors of its own.
pub fn is_vfork_child() -> bool {
    OWNER.load(Relaxed) != std::process::id()
}

/// Call it before the first lock that matters to a child.
pub fn watch() {
    if OWNER.compare_exchange(0, std::process::id(), Relaxed, Relaxed) == Ok(0) {
        // SAFETY: the handlers are functions of this library, which stays loaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

extern "C" fn before() {
    let gate = GATE.write().unwrap_or_else(PoisonError::into_inner);
    let _ = HELD_OVER_FORK.try_with(|held| held.set(Some(gate)));
}

extern "C" fn in_parent() {
    let _ = HELD_OVER_FORK.try_with(Cell::take);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    OWNER.store(std::process::id(), Relaxed);
    in_parent();
}
