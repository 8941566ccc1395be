//! Registers the provider with libibverbs, and gives it our operations in its release's order.

use std::ffi::CStr;
use std::ptr;
use std::sync::Once;

use rxe_rs_verbs_abi::driver::{context_ops, verbs_device, verbs_device_ops, verbs_sysfs_dev};
use zerocopy::FromZeros;

use super::library::{Library, Missing};
use super::{
    address, context, cq, cq_ex, domain, memory, post, qp, qp_attributes, query, srq, window, xrc,
};
use crate::device;

/// Only the zeroed entry that ends a table. libibverbs walks it when a real device exists.
static NO_MATCHES: [u64; 4] = [0; 4];

/// Call it while libibverbs lists devices. That is before it loads other providers, which
/// matters because the kernel rxe's provider takes every device whose name starts with "rxe".
pub fn register() -> Result<(), Missing> {
    static REGISTERED: Once = Once::new();
    let library = Library::get()?;
    REGISTERED.call_once(|| {
        let mut last = [ptr::null(), alloc_device as _, uninit_device as _];
        last.rotate_left(usize::from(library.release < 34));
        let ops = Box::leak(Box::new(verbs_device_ops {
            name: c"rxe-rs".as_ptr(),
            match_min_abi_version: 0,
            match_max_abi_version: u32::MAX,
            match_table: NO_MATCHES.as_ptr().cast(),
            static_providers: ptr::null(),
            match_device,
            alloc_context: context::alloc_context,
            last,
        }));
        // SAFETY: the table has the release's layout, and lives for ever.
        unsafe { (library.register_driver)(ops) };
    });
    Ok(())
}

unsafe extern "C" fn match_device(found: *const verbs_sysfs_dev) -> bool {
    // SAFETY: libibverbs passes a device that it has found.
    let name = unsafe { &(*found).sysfs_name };
    CStr::from_bytes_until_nul(name)
        .is_ok_and(|name| device::find(device::verbs_node, name.to_bytes()).is_ok())
}

extern "C" fn alloc_device(_: *const verbs_sysfs_dev) -> *mut verbs_device {
    Box::into_raw(Box::new(verbs_device::new_zeroed()))
}

unsafe extern "C" fn uninit_device(device: *mut verbs_device) {
    // SAFETY: `alloc_device` made it, and libibverbs is done with it.
    drop(unsafe { Box::from_raw(device) });
}

/// A null entry keeps libibverbs' own, which returns EOPNOTSUPP.
pub(super) fn ops_table(release: u32) -> Vec<usize> {
    macro_rules! by_name {
        ($name:expr, $($module:ident::{$($op:ident),*}),*) => {
            match $name {
                $($(stringify!($op) => $module::$op as *const () as usize,)*)*
                _ => 0,
            }
        };
    }
    let address_of = |name| {
        by_name!(
            name,
            address::{create_ah, destroy_ah},
            context::{free_context},
            cq::{create_cq, destroy_cq, poll_cq, req_notify_cq, resize_cq},
            cq_ex::{create_cq_ex},
            domain::{alloc_pd, alloc_parent_domain, dealloc_pd, alloc_td, dealloc_td},
            memory::{reg_mr, rereg_mr, dereg_mr, advise_mr, alloc_dm, reg_dm_mr, free_dm},
            post::{post_send, post_recv, post_srq_recv},
            qp::{create_qp, create_qp_ex, open_qp, destroy_qp, attach_mcast, detach_mcast},
            qp_attributes::{modify_qp, query_qp},
            query::{query_device, query_device_ex, query_port, query_rt_values},
            srq::{create_srq, create_srq_ex, destroy_srq, modify_srq, query_srq, get_srq_num},
            window::{alloc_mw, bind_mw, dealloc_mw},
            xrc::{open_xrcd, close_xrcd}
        )
    };
    context_ops(release).into_iter().map(address_of).collect()
}
