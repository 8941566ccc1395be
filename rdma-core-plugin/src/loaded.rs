//! The shared objects that are loaded in this process.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem;
use std::ptr::NonNull;

/// An object that stays loaded while this lives.
pub struct SharedObject(NonNull<c_void>);

impl SharedObject {
    /// It loads nothing, and finds an object even if that was opened locally.
    pub fn find(path: &CStr) -> Option<Self> {
        // SAFETY: the path is a C string.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        NonNull::new(handle).map(Self)
    }

    /// The object's own definition, or else that of one it depends on.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open, and the name is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }

    pub fn versioned_symbol(&self, name: &CStr, version: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open, and both are C strings.
        NonNull::new(unsafe { libc::dlvsym(self.0.as_ptr(), name.as_ptr(), version.as_ptr()) })
    }
}

impl Drop for SharedObject {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and nothing uses it after this.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

/// The path of each object whose file name starts with `prefix`.
pub fn named(prefix: &str) -> Vec<CString> {
    type Search<'a> = (&'a str, Vec<CString>);
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader gives each object a name, and `to` is the search below.
        let (path, (prefix, found)) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *to.cast::<Search>()) };
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next();
        if file.is_some_and(|file| file.starts_with(prefix.as_bytes())) {
            found.push(path.to_owned());
        }
        0
    }
    let mut search: Search = (prefix, Vec::new());
    // SAFETY: `visit` takes a search, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}

/// The path of the object that holds an address.
pub fn holding(address: *const c_void) -> Option<CString> {
    // SAFETY: `info` is valid to write, and its name is a C string if the call succeeds.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname).to_owned())
    }
}

/// The path of the object that called into the plugin. It unwinds the stack, which is slow.
pub fn caller() -> Option<CString> {
    let mut frames = [std::ptr::null_mut(); 32];
    // SAFETY: there is room for that many frames.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    let plugin = holding(caller as *const c_void);
    let objects = frames[..count as usize].iter().map(|&at| holding(at));
    // A sanitizer that wraps `backtrace` puts its own frame first.
    let mut from_plugin = objects.skip_while(|object| *object != plugin);
    from_plugin.find(|object| *object != plugin)?
}
