//! Opening, describing and closing the device.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::Mutex;
use std::{mem, ptr};

use rxe_rs_provider::{self as provider, Mtu, limits};
use rxe_rs_verbs_abi::verbs::*;
use zerocopy::FromZeros;

use super::library::Library;
use super::object::Destructor;
use super::registration::ops_table;
use crate::boundary::{Errno, INVALID, Result, enter, pointer, require, status};
use crate::shim::descriptors::{self, Descriptor};
use crate::{device, lock};

/// More than any release's `verbs_context`.
const VERBS_CONTEXT_ROOM: usize = 4096;
const DRIVER_ID_UNKNOWN: u32 = 0;

/// It lies right after the `ibv_context`.
pub struct Context {
    pub rust: provider::Context,
    /// By address. Closing the device destroys those that are left, as the kernel would.
    pub objects: Mutex<BTreeMap<usize, Destructor>>,
    library: &'static Library,
    allocation: *mut c_void,
}

impl Context {
    pub unsafe fn of<'a>(context: *mut ibv_context) -> Result<&'a Self> {
        require(!context.is_null(), INVALID)?;
        // SAFETY: the verbs contract.
        Ok(unsafe { &*context.add(1).cast() })
    }
}

pub unsafe extern "C" fn alloc_context(
    device: *mut ibv_device,
    command: c_int,
    _: *mut c_void,
) -> *mut c_void {
    // SAFETY: libibverbs hands over `command`. The allocation is zeroed, and has room for our
    // state. The `ibv_context` in it starts with the only copy of `device`.
    pointer(|| unsafe {
        let command = OwnedFd::from_raw_fd(command);
        let library = Library::get().map_err(|_| Errno(libc::ENODEV))?;
        let rust = device::get()?.create_context()?;
        let events = descriptors::share(
            rust.async_events().as_fd(),
            Descriptor::AsyncEvents(rust.clone()),
        )?;

        let size = VERBS_CONTEXT_ROOM + size_of::<Context>();
        let allocation = (library.init_and_alloc_context)(
            device,
            command.into_raw_fd(),
            size,
            0,
            DRIVER_ID_UNKNOWN,
        );
        require(!allocation.is_null(), Errno(libc::ENOMEM))?;
        let mut words = (0..VERBS_CONTEXT_ROOM / size_of::<usize>())
            .map(|index| allocation.cast::<*mut ibv_device>().add(index));
        let context = words
            .find(|word| word.read() == device)
            .ok_or(Errno(libc::EIO))?
            .cast::<ibv_context>();
        (*context).async_fd = events.into_raw_fd();
        (*context).num_comp_vectors = 1;
        context.add(1).cast::<Context>().write(Context {
            rust,
            objects: Mutex::default(),
            library,
            allocation,
        });
        (library.set_ops)(allocation, ops_table(library.release).as_ptr());
        Ok(allocation)
    })
}

pub unsafe extern "C" fn free_context(context: *mut ibv_context) {
    // SAFETY: the verbs contract. Nothing uses the context or its objects after this.
    let _ = enter(|| unsafe {
        let state = ptr::read(Context::of(context)?);
        for (address, destroy) in mem::take(&mut *lock(&state.objects)) {
            destroy(address);
        }
        (state.library.uninit_context)(state.allocation);
        libc::free(state.allocation);
        Ok(())
    });
}

pub unsafe extern "C" fn query_device_ex(
    context: *mut ibv_context,
    _: *const c_void,
    out: *mut ibv_device_attr,
    size: usize,
) -> c_int {
    // SAFETY: the verbs contract. `out` has `size` bytes, and starts with the plain attributes.
    status(|| unsafe {
        require(
            !out.is_null() && size >= size_of::<ibv_device_attr>(),
            INVALID,
        )?;
        let guid = Context::of(context)?.rust.device().port().guid;
        out.cast::<u8>().write_bytes(0, size);
        out.write(device_attributes(guid));
        Ok(())
    })
}

fn device_attributes(guid: u64) -> ibv_device_attr {
    let mut fw_ver = [0; 64];
    let version = env!("CARGO_PKG_VERSION").as_bytes();
    fw_ver[..version.len()].copy_from_slice(version);
    let reads = u32::from(limits::READS);
    ibv_device_attr {
        fw_ver,
        node_guid: guid.to_be(),
        sys_image_guid: guid.to_be(),
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        vendor_id: device::VENDOR_ID,
        max_qp: limits::QPS,
        max_qp_wr: limits::WORK_REQUESTS,
        device_cap_flags: IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN,
        max_sge: limits::SGES,
        max_sge_rd: limits::SGES,
        max_cq: limits::CQS,
        max_cqe: limits::CQ_ENTRIES,
        max_mr: limits::MRS,
        max_pd: limits::PDS,
        max_qp_rd_atom: reads,
        max_res_rd_atom: reads * limits::QPS,
        max_qp_init_rd_atom: reads,
        atomic_cap: IBV_ATOMIC_HCA,
        max_mcast_grp: limits::MULTICAST_GROUPS,
        max_mcast_qp_attach: limits::QPS,
        max_total_mcast_qp_attach: limits::MULTICAST_GROUPS * limits::QPS,
        max_ah: i32::MAX as u32,
        max_srq: limits::SRQS,
        max_srq_wr: limits::WORK_REQUESTS,
        max_srq_sge: limits::SGES,
        max_pkeys: 1,
        local_ca_ack_delay: limits::ACK_DELAY,
        phys_port_cnt: 1,
        ..FromZeros::new_zeroed()
    }
}

pub unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    number: u8,
    out: *mut ibv_port_attr,
) -> c_int {
    const WIDTH_4X: u8 = 2;
    const SPEED_10_GBPS: u8 = 4;
    const PHYSICALLY_DISABLED: u8 = 3;
    const LINK_UP: u8 = 5;
    // SAFETY: the verbs contract.
    status(|| unsafe {
        require(number == device::PORT && !out.is_null(), INVALID)?;
        let port = Context::of(context)?.rust.device().refresh_port();
        let attributes = ibv_port_attr {
            state: if port.is_up {
                IBV_PORT_ACTIVE
            } else {
                IBV_PORT_DOWN
            },
            max_mtu: Mtu::M4096 as u32,
            active_mtu: port.active_mtu as u32,
            gid_tbl_len: limits::GIDS as u32,
            port_cap_flags: IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
            max_msg_sz: limits::MESSAGE_BYTES,
            pkey_tbl_len: 1,
            max_vl_num: 1,
            active_width: WIDTH_4X,
            active_speed: SPEED_10_GBPS,
            phys_state: if port.is_up {
                LINK_UP
            } else {
                PHYSICALLY_DISABLED
            },
            link_layer: IBV_LINK_LAYER_ETHERNET,
            flags: IBV_QPF_GRH_REQUIRED,
            ..FromZeros::new_zeroed()
        };
        // A program built on older headers has a struct that ends here.
        ptr::copy_nonoverlapping(
            (&raw const attributes).cast::<u8>(),
            out.cast(),
            mem::offset_of!(ibv_port_attr, port_cap_flags2),
        );
        Ok(())
    })
}
