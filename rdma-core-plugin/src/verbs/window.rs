//! Memory windows.

use std::ffi::c_int;

use rxe_rs_provider::internal::{Binding, MemoryWindow, WindowKind};
use rxe_rs_provider::{Access, Action, Key, Payload, SendFlags, SendRequest};
use rxe_rs_verbs_abi::verbs::*;

use super::domain::Pd;
use super::handle;
use super::object::Object;
use super::qp::Qp;
use crate::boundary::{Call, INVALID, Result, input, pointer, status};

type Mw = Object<ibv_mw, MemoryWindow>;

pub unsafe extern "C" fn alloc_mw(pd: *mut ibv_pd, r#type: u32) -> *mut ibv_mw {
    // SAFETY: the verbs contract.
    pointer(Call::ibv_alloc_mw, || unsafe {
        let (context, domain) = Pd::look_up_with_context(pd)?;
        let window = domain.alloc_window(match r#type {
            IBV_MW_TYPE_1 => WindowKind::Type1,
            IBV_MW_TYPE_2 => WindowKind::Type2,
            _ => return Err(INVALID.because("the type must be 1 or 2")),
        })?;
        Mw::create(context, |_, tag| {
            Ok((
                ibv_mw {
                    context,
                    pd,
                    rkey: window.first_key().0,
                    handle: handle::of(tag),
                    r#type,
                },
                window,
            ))
        })
    })
}

pub unsafe extern "C" fn dealloc_mw(mw: *mut ibv_mw) -> c_int {
    // SAFETY: the verbs contract.
    status(Call::ibv_dealloc_mw, || unsafe {
        Mw::look_up(mw)?;
        Mw::destroy(mw)
    })
}

/// Only the low byte of `rkey` counts.
pub unsafe fn binding(
    mw: *mut ibv_mw,
    of_type: u32,
    rkey: u32,
    info: &ibv_mw_bind_info,
) -> Result<Binding> {
    // SAFETY: the verbs contract.
    let (window, region) = unsafe { (input(mw)?, input(info.mr).ok()) };
    ensure!(
        window.r#type == of_type,
        INVALID,
        "the window has type {}: ibv_bind_mw binds type 1, and a work request type 2",
        window.r#type
    )?;
    Ok(Binding {
        key: Key(window.rkey & !0xff | rkey & 0xff),
        region: Key(region.map_or(0, |region| region.lkey)),
        address: info.addr,
        len: info.length,
        access: Access::from_bits_truncate(info.mw_access_flags),
        is_zero_based: info.mw_access_flags & IBV_ACCESS_ZERO_BASED != 0,
    })
}

/// Once a bind is posted, the window's struct shows the key that it will have.
pub unsafe fn show_key(mw: *mut ibv_mw, binding: &Binding) {
    // SAFETY: the verbs contract, and `binding` has read this window.
    unsafe { (*mw).rkey = binding.key.0 };
}

pub unsafe extern "C" fn bind_mw(
    qp: *mut ibv_qp,
    mw: *mut ibv_mw,
    bind: *const ibv_mw_bind,
) -> c_int {
    // SAFETY: the verbs contract.
    status(Call::ibv_bind_mw, || unsafe {
        let bind = input(bind)?;
        let binding = binding(
            mw,
            IBV_MW_TYPE_1,
            input(mw)?.rkey.wrapping_add(1),
            &bind.bind_info,
        )?;
        let flags = SendFlags::from_bits_truncate(bind.send_flags as u8);
        Qp::get(qp)?.pair.post_send(&SendRequest::new(
            bind.wr_id,
            Action::Bind(binding),
            flags,
            Payload::Registered(&[]),
        ))?;
        show_key(mw, &binding);
        Ok(())
    })
}
