//! Memory windows.

use std::ffi::c_int;

use rxe_rs_memory::WindowKind;
use rxe_rs_provider::{Action, MemoryWindow, Payload, SendFlags, SendRequest};
use rxe_rs_verbs_abi::verbs::*;

use super::binding::{binding, show_key};
use super::domain::Pd;
use super::handle;
use super::object::Object;
use super::qp::Qp;
use crate::boundary::{INVALID, input};
use crate::calls::{Call, pointer, status};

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
