//! Finds the libibverbs that is loaded, its release and its private functions.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{fs, mem, ptr};

use rxe_rs_provider::internal::tell_user;
use rxe_rs_verbs_abi::driver::{RELEASES, RELEASES_IN_WORDS, verbs_device_ops};
use rxe_rs_verbs_abi::verbs::ibv_device;

pub struct Library {
    pub release: u32,
    pub register_driver: unsafe extern "C" fn(*const verbs_device_ops),
    /// Takes the device, command descriptor, size, offset of the `verbs_context` and driver id.
    pub init_and_alloc_context:
        unsafe extern "C" fn(*mut ibv_device, c_int, usize, usize, u32) -> *mut c_void,
    pub set_ops: unsafe extern "C" fn(*mut c_void, *const usize),
    pub uninit_context: unsafe extern "C" fn(*mut c_void),
}

/// Why there is no library to register with.
pub enum Missing {
    NotLoaded,
    UnknownLayout,
}

impl Library {
    pub fn get() -> Result<&'static Self, Missing> {
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        if let Some(known) = LIBRARY.get() {
            return known.as_ref().ok_or(Missing::UnknownLayout);
        }
        // SAFETY: the name is a C string. By name, it is found even if it was opened locally.
        // The handle is kept, since our registration would not outlive the library.
        let handle = unsafe {
            libc::dlopen(
                c"libibverbs.so.1".as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD,
            )
        };
        if handle.is_null() {
            return Err(Missing::NotLoaded);
        }
        LIBRARY
            .get_or_init(|| Self::load(handle).map_err(tell_user).ok())
            .as_ref()
            .ok_or(Missing::UnknownLayout)
    }

    fn load(handle: *mut c_void) -> Result<Self, String> {
        let refuse = |what: &str| {
            format!("cannot load into {what}: use rdma-core {RELEASES_IN_WORDS}, or a newer rxe-rs")
        };
        let file = file_name(handle).unwrap_or_default();
        // As in libibverbs.so.1.14.44.0.
        let release = file
            .split('.')
            .nth(4)
            .and_then(|release| release.parse().ok());
        let release: u32 = release
            .ok_or_else(|| refuse(&format!("{file:?}, whose name shows no rdma-core release")))?;
        let unknown = || {
            refuse(&format!(
                "rdma-core {release}, whose provider layout is unknown"
            ))
        };
        let (_, abi) = RELEASES
            .iter()
            .find(|(releases, _)| releases.contains(&release))
            .ok_or_else(unknown)?;
        let version = CString::new(format!("IBVERBS_PRIVATE_{abi}")).map_err(|_| unknown())?;
        let symbol = |name: &str| {
            let name = CString::new(name).map_err(|_| unknown())?;
            // SAFETY: the handle is open, and both are C strings.
            let address = unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) };
            ptr::NonNull::new(address).ok_or_else(unknown)
        };
        // SAFETY: these are the functions' types in every known release.
        unsafe {
            Ok(Self {
                release,
                register_driver: mem::transmute_copy(&symbol(&format!(
                    "verbs_register_driver_{abi}"
                ))?),
                init_and_alloc_context: mem::transmute_copy(&symbol(
                    "_verbs_init_and_alloc_context",
                )?),
                set_ops: mem::transmute_copy(&symbol("verbs_set_ops")?),
                uninit_context: mem::transmute_copy(&symbol("verbs_uninit_context")?),
            })
        }
    }
}

/// With symbolic links followed.
fn file_name(handle: *mut c_void) -> Option<String> {
    // SAFETY: the handle is open.
    let function = unsafe { libc::dlsym(handle, c"ibv_get_device_list".as_ptr()) };
    let path = fs::canonicalize(OsStr::from_bytes(file_of(function)?.to_bytes())).ok()?;
    Some(path.file_name()?.to_string_lossy().into_owned())
}

/// The path of the loaded object that holds an address.
pub fn file_of(address: *const c_void) -> Option<CString> {
    // SAFETY: `info` is valid to write, and its name is a C string if the call succeeds.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname).to_owned())
    }
}
