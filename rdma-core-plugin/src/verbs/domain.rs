//! Protection, parent and thread domains.

use std::ffi::c_int;

use rxe_rs_provider::ProtectionDomain;
use rxe_rs_verbs_abi::extended::*;
use rxe_rs_verbs_abi::verbs::*;

use super::handle;
use super::object::Object;
use crate::boundary::{BUSY, INVALID, input};
use crate::calls::{Call, pointer, status};

pub type Pd = Object<ibv_pd, ProtectionDomain>;
/// A promise that one thread uses the queues. We keep our locks all the same.
type Td = Object<ibv_td, ()>;

pub unsafe extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    // SAFETY: the verbs contract.
    pointer(Call::ibv_alloc_pd, || unsafe {
        Pd::create(context, |state, tag| {
            let handle = handle::of(tag);
            Ok((ibv_pd { context, handle }, state.rust()?.alloc_pd()?))
        })
    })
}

/// Its allocators are for buffers that hardware reads. We have none, and never call them.
pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    init: *const ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    const KNOWN: u32 =
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    // SAFETY: the verbs contract.
    pointer(Call::ibv_alloc_parent_domain, || unsafe {
        let init = input(init)?;
        ensure!(
            init.comp_mask & !KNOWN == 0,
            INVALID,
            "comp_mask {:#x} has unknown bits",
            init.comp_mask
        )?;
        Pd::create(context, |_, tag| {
            let handle = handle::of(tag);
            Ok((ibv_pd { context, handle }, Pd::look_up(init.pd)?.alias()))
        })
    })
}

pub unsafe extern "C" fn dealloc_pd(pd: *mut ibv_pd) -> c_int {
    // SAFETY: the verbs contract.
    status(Call::ibv_dealloc_pd, || unsafe {
        ensure!(
            !Pd::look_up(pd)?.is_in_use(),
            BUSY,
            "an MR, QP, SRQ, AH or window of the PD is left: destroy those first"
        )?;
        Pd::destroy(pd)
    })
}

pub unsafe extern "C" fn alloc_td(context: *mut ibv_context, comp_mask: *const u32) -> *mut ibv_td {
    // SAFETY: the verbs contract.
    pointer(Call::ibv_alloc_td, || unsafe {
        ensure!(input(comp_mask)? == 0, INVALID, "comp_mask must be 0")?;
        Td::create(context, |_, _| Ok((ibv_td { context }, ())))
    })
}

pub unsafe extern "C" fn dealloc_td(td: *mut ibv_td) -> c_int {
    // SAFETY: the verbs contract.
    status(Call::ibv_dealloc_td, || unsafe { Td::destroy(td) })
}
