//! Where the kernel has RDMA, libibverbs lists devices by netlink and not from sysfs.
//! We add ours to the front of that list, so that it is the default device.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::mem;

use rxe_rs_verbs_abi::uverbs::*;
use zerocopy::IntoBytes;

use super::paths;
use crate::boundary::{self, Errno, Result};
use crate::{device, loaded};

const LIST_DEVICES: c_int = RDMA_NL_NLDEV << 10 | RDMA_NLDEV_CMD_GET;
/// Far above any that the kernel gives out.
const DEVICE_INDEX: u32 = 0x4791_0000;
const CHANNEL_ADAPTER: u8 = 1;
/// libnl's error for a failure that it has no name for.
const FAILURE: c_int = -1;

type Callback = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;

thread_local! {
    /// The request that this thread sent last asks for the devices.
    static IS_LISTING: Cell<bool> = const { Cell::new(false) };
}

/// # Safety
/// `F` must be the function's type.
unsafe fn libnl<F: Copy>(name: &CStr) -> Result<F> {
    // SAFETY: the names are C strings. The caller of our function keeps libnl loaded.
    unsafe {
        let mut address = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        if address.is_null() {
            // It came in with a library that was opened locally.
            let handle = libc::dlopen(
                c"libnl-3.so.200".as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD,
            );
            if !handle.is_null() {
                address = libc::dlsym(handle, name.as_ptr());
                libc::dlclose(handle);
            }
        }
        (!address.is_null())
            .then(|| mem::transmute_copy(&address))
            .ok_or(Errno::new(libc::ENOSYS))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn nl_send_simple(
    socket: *mut c_void,
    kind: c_int,
    flags: c_int,
    payload: *mut c_void,
    len: usize,
) -> c_int {
    type Real = unsafe extern "C-unwind" fn(*mut c_void, c_int, c_int, *mut c_void, usize) -> c_int;
    IS_LISTING.set(kind == LIST_DEVICES && flags & libc::NLM_F_DUMP != 0);
    // SAFETY: the arguments are the caller's, for a function of this type.
    unsafe {
        libnl::<Real>(c"nl_send_simple")
            .map_or(FAILURE, |real| real(socket, kind, flags, payload, len))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nl_socket_modify_cb(
    socket: *mut c_void,
    event: c_int,
    kind: c_int,
    callback: Option<Callback>,
    argument: *mut c_void,
) -> c_int {
    type Real =
        unsafe extern "C" fn(*mut c_void, c_int, c_int, Option<Callback>, *mut c_void) -> c_int;
    // SAFETY: the arguments are the caller's, for a function of this type.
    unsafe {
        if let Some(callback) = callback.filter(|_| IS_LISTING.take()) {
            let _ = boundary::enter(|| announce(callback, argument));
        }
        libnl::<Real>(c"nl_socket_modify_cb").map_or(FAILURE, |real| {
            real(socket, event, kind, callback, argument)
        })
    }
}

unsafe fn announce(callback: Callback, argument: *mut c_void) -> Result<()> {
    let file = loaded::holding(callback as *const c_void).unwrap_or_default();
    if !file.to_string_lossy().contains("libibverbs") || !paths::is_device_present() {
        return Ok(());
    }
    for (index, device) in device::all()?.iter().enumerate() {
        let words = description(index, device.name(), device.port().guid);
        // SAFETY: these are libnl's types, and the message is whole and aligned.
        unsafe {
            let message = libnl::<unsafe extern "C" fn(*const u32) -> *mut c_void>(
                c"nlmsg_convert",
            )?(words.as_ptr());
            boundary::require(!message.is_null(), Errno::new(libc::ENOMEM))?;
            callback(message, argument);
            libnl::<unsafe extern "C" fn(*mut c_void)>(c"nlmsg_free")?(message);
        }
    }
    Ok(())
}

/// The netlink message that the kernel would send for the device.
fn description(index: usize, name: &str, guid: u64) -> Vec<u32> {
    let name = format!("{name}\0");
    let number = DEVICE_INDEX + index as u32;
    let attributes: [(u16, &[u8]); 5] = [
        (RDMA_NLDEV_ATTR_DEV_INDEX, number.as_bytes()),
        (RDMA_NLDEV_ATTR_DEV_NAME, name.as_bytes()),
        (RDMA_NLDEV_ATTR_PORT_INDEX, 1u32.as_bytes()),
        (RDMA_NLDEV_ATTR_NODE_GUID, guid.as_bytes()),
        (RDMA_NLDEV_ATTR_DEV_NODE_TYPE, &[CHANNEL_ADAPTER]),
    ];
    let mut words = vec![0u32; size_of::<libc::nlmsghdr>() / size_of::<u32>()];
    for (kind, value) in attributes {
        words.push(zerocopy::transmute!([
            (size_of::<libc::nlattr>() + value.len()) as u16,
            kind
        ]));
        let start = words.len();
        words.resize(start + value.len().div_ceil(size_of::<u32>()), 0);
        words[start..].as_mut_bytes()[..value.len()].copy_from_slice(value);
    }
    words[0] = size_of_val(&words[..]) as u32;
    words
}
