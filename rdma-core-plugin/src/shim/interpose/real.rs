//! Finds the definition that one of ours hides.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::boundary::Errno;

/// `dlsym` does not find a symbol that is kept only for old programs, such as `__xstat`.
const OLD_VERSIONS: [&CStr; 3] = [c"GLIBC_2.2.5", c"GLIBC_2.4", c"GLIBC_2.17"];

/// The hidden function, looked up once. One that glibc has in several versions names those to
/// prefer, because before 2.36 `dlsym` gives the oldest.
macro_rules! real {
    ($name:ident $(@ $version:literal)*: fn($($argument:ty),*) -> $result:ty) => {{
        use $crate::shim::interpose::real::Symbol;
        static SYMBOL: Symbol = Symbol::new(concat!(stringify!($name), "\0"), &[$($version),*]);
        std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C-unwind" fn($($argument),*) -> $result>(SYMBOL.address())
    }};
}

pub(super) use real;

pub struct Symbol {
    /// With its terminator.
    name: &'static str,
    versions: &'static [&'static CStr],
    address: AtomicPtr<c_void>,
}

impl Symbol {
    pub const fn new(name: &'static str, versions: &'static [&'static CStr]) -> Self {
        Self {
            name,
            versions,
            address: AtomicPtr::new(ptr::null_mut()),
        }
    }

    #[inline]
    pub fn address(&self) -> *mut c_void {
        if self.address.load(Relaxed).is_null() {
            self.address.store(self.look_up(), Relaxed);
        }
        self.address.load(Relaxed)
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        let name = self.name.as_ptr().cast();
        let preferred = self.versions.iter().copied().map(Some);
        let versions = preferred.chain([None]).chain(OLD_VERSIONS.map(Some));
        // SAFETY: the name and the versions are C strings.
        let mut addresses = versions.map(|version| unsafe {
            match version {
                Some(version) => libc::dlvsym(libc::RTLD_NEXT, name, version.as_ptr()),
                None => libc::dlsym(libc::RTLD_NEXT, name),
            }
        });
        let found = addresses.find(|address| !address.is_null());
        found.unwrap_or(unimplemented as *mut c_void)
    }
}

/// A program that probes for a function that its glibc lacks finds ours, and gets this.
extern "C-unwind" fn unimplemented() -> isize {
    Errno::new(libc::ENOSYS).set();
    -1
}
