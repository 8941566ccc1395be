//! One loaded copy of libibverbs: its release and its private functions.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{fs, mem};

use rxe_rs_verbs_abi::driver::{RELEASES, RELEASES_IN_WORDS, verbs_device_ops};
use rxe_rs_verbs_abi::verbs::ibv_device;

use crate::loaded::SharedObject;

#[derive(Clone, Copy)]
pub struct Library {
    pub release: u32,
    pub register_driver: unsafe extern "C" fn(*const verbs_device_ops),
    /// Takes the device, command descriptor, size, offset of the `verbs_context` and driver id.
    pub init_and_alloc_context:
        unsafe extern "C" fn(*mut ibv_device, c_int, usize, usize, u32) -> *mut c_void,
    pub set_ops: unsafe extern "C" fn(*mut c_void, *const usize),
    pub uninit_context: unsafe extern "C" fn(*mut c_void),
}

impl Library {
    /// `object` must stay loaded for as long as the result is used. An error is for the user.
    pub fn read(object: &SharedObject, path: &CStr) -> Result<Self, String> {
        let refuse = |what: &str| {
            format!("cannot load into {what}: use rdma-core {RELEASES_IN_WORDS}, or a newer rxe-rs")
        };
        let path = fs::canonicalize(OsStr::from_bytes(path.to_bytes())).unwrap_or_default();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        // As in libibverbs.so.1.14.44.0, or a Python wheel's libibverbs-1de1263b.so.1.14.48.0.
        let release = file
            .split_once(".so.")
            .and_then(|(_, version)| version.split('.').nth(2)?.parse().ok());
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
            object.versioned_symbol(&name, &version).ok_or_else(unknown)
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
