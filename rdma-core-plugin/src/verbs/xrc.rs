//! XRC domains.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;

use rxe_rs_provider::{Existence, XrcDomain};
use rxe_rs_verbs_abi::extended::*;
use rxe_rs_verbs_abi::verbs::*;

use super::object::Object;
use crate::boundary::{BUSY, INVALID, input};
use crate::calls::{Call, pointer, status};

pub type Xrcd = Object<ibv_xrcd, XrcDomain>;

pub unsafe extern "C" fn open_xrcd(
    context: *mut ibv_context,
    init: *const ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    // SAFETY: the verbs contract.
    pointer(Call::ibv_open_xrcd, || unsafe {
        let ibv_xrcd_init_attr {
            comp_mask,
            fd,
            oflags,
        } = input(init)?;
        ensure!(
            comp_mask == IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS && fd >= -1,
            INVALID,
            "comp_mask needs both fd and oflags, and fd must be a file or -1"
        )?;
        let expected = match (oflags & libc::O_CREAT, oflags & libc::O_EXCL) {
            (0, _) => Existence::Existing,
            (_, 0) => Existence::Either,
            _ => Existence::New,
        };
        Xrcd::create(context, |state, _| {
            let domain = match fd {
                -1 => state.rust()?.open_xrc_domain()?,
                _ => state
                    .rust()?
                    .open_xrc_domain_on(BorrowedFd::borrow_raw(fd), expected)?,
            };
            Ok((ibv_xrcd { context }, domain))
        })
    })
}

pub unsafe extern "C" fn close_xrcd(xrcd: *mut ibv_xrcd) -> c_int {
    // SAFETY: the verbs contract.
    status(Call::ibv_close_xrcd, || unsafe {
        ensure!(
            !Xrcd::get(xrcd)?.is_in_use(),
            BUSY,
            "a QP or SRQ of the domain is left: destroy those first"
        )?;
        Xrcd::destroy(xrcd)
    })
}
