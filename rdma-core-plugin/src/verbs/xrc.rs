//! XRC domains. Within a process, those that are opened on one file are one domain.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, Weak};

use rxe_rs_provider::XrcDomain;
use rxe_rs_verbs_abi::extended::*;
use rxe_rs_verbs_abi::verbs::*;

use super::object::Object;
use crate::boundary::{BUSY, Errno, INVALID, input, pointer, require, status};
use crate::lock;
use crate::shim::descriptors::Identity;
use crate::shim::identity;

pub type Xrcd = Object<ibv_xrcd, Opened>;

pub struct Opened {
    pub domain: XrcDomain,
    _shared: Arc<XrcDomain>,
}

static BY_FILE: Mutex<BTreeMap<Identity, Weak<XrcDomain>>> = Mutex::new(BTreeMap::new());

pub unsafe extern "C" fn open_xrcd(
    context: *mut ibv_context,
    init: *const ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    // SAFETY: the verbs contract.
    pointer(|| unsafe {
        let ibv_xrcd_init_attr {
            comp_mask,
            fd,
            oflags,
        } = input(init)?;
        require(
            comp_mask == IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS && fd >= -1,
            INVALID,
        )?;
        let file = (fd != -1)
            .then(|| identity(fd).ok_or(Errno(libc::EBADF)))
            .transpose()?;
        Xrcd::create(context, |state, _| {
            let mut by_file = lock(&BY_FILE);
            by_file.retain(|_, domain| domain.strong_count() != 0);
            let shared = match file.and_then(|file| by_file.get(&file)?.upgrade()) {
                Some(_) if oflags & libc::O_EXCL != 0 => return Err(INVALID),
                Some(existing) => existing,
                None if file.is_some() && oflags & libc::O_CREAT == 0 => {
                    return Err(Errno(libc::EAGAIN));
                }
                None => Arc::new(state.rust()?.open_xrc_domain()?),
            };
            by_file.extend(file.map(|file| (file, Arc::downgrade(&shared))));
            Ok((
                ibv_xrcd { context },
                Opened {
                    domain: shared.alias(),
                    _shared: shared,
                },
            ))
        })
    })
}

pub unsafe extern "C" fn close_xrcd(xrcd: *mut ibv_xrcd) -> c_int {
    // SAFETY: the verbs contract.
    status(|| unsafe {
        require(!Xrcd::get(xrcd)?.domain.is_in_use(), BUSY)?;
        Xrcd::destroy(xrcd, drop)
    })
}
