//! Making, changing and destroying queue pairs.

use std::ffi::c_int;
use std::sync::Mutex;

use rxe_rs_provider::{
    Access, AttributeMask, Attributes, Capacity, Device, Gid, Mtu, Psn, QpInit, Qpn, QueuePair,
    RnrTimer, Service, State,
};
use rxe_rs_verbs_abi::driver::verbs_qp;
use rxe_rs_verbs_abi::verbs::*;
use zerocopy::FromZeros;

use super::address;
use super::cq::Cq;
use super::memory::Pd;
use super::object::{Object, wait_until};
use super::srq::Srq;
use crate::boundary::{
    BUSY, INVALID, Result, UNSUPPORTED, argument, input, pointer, require, status,
};
use crate::{device, lock};

pub type Qp = Object<verbs_qp, QpState>;

pub struct QpState {
    pub pair: QueuePair,
    device: Device,
    /// These two are kept only to answer queries.
    init: ibv_qp_init_attr,
    address: Mutex<ibv_ah_attr>,
}

pub unsafe extern "C" fn create_qp(pd: *mut ibv_pd, init: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    // SAFETY: the verbs contract. Zeroes are an unlocked mutex and a new condition.
    pointer(|| unsafe {
        let ((context, domain), init) = (Pd::with_context(pd)?, argument(init)?);
        let ibv_qp_init_attr {
            qp_context,
            send_cq,
            recv_cq,
            srq,
            cap,
            qp_type,
            sq_sig_all,
        } = *init;
        let service = service(qp_type)?;
        let asked = Capacity {
            sends: cap.max_send_wr,
            receives: cap.max_recv_wr,
            send_sges: cap.max_send_sge,
            receive_sges: cap.max_recv_sge,
            inline: cap.max_inline_data,
        };
        Qp::create(context, |_, tag| {
            let mut wanted = QpInit::new(service, Cq::get(send_cq)?, asked, tag);
            wanted.receive_cq = Cq::get(recv_cq)?;
            wanted.srq = Srq::get(srq).ok();
            wanted.signal_all = sq_sig_all != 0;
            let pair = domain.create_qp(&wanted)?;
            let granted = pair.capacity();
            init.cap = ibv_qp_cap {
                max_send_wr: granted.sends,
                max_recv_wr: granted.receives,
                max_send_sge: granted.send_sges,
                max_recv_sge: granted.receive_sges,
                max_inline_data: granted.inline,
            };
            let mut c = verbs_qp::new_zeroed();
            let qp_num = pair.qpn().get();
            c.public = ibv_qp {
                context,
                qp_context,
                pd,
                send_cq,
                recv_cq,
                srq,
                qp_num,
                qp_type,
                ..c.public
            };
            let device = domain.context().device().clone();
            Ok((
                c,
                QpState {
                    pair,
                    device,
                    init: *init,
                    address: Mutex::new(FromZeros::new_zeroed()),
                },
            ))
        })
    })
}

pub unsafe extern "C" fn modify_qp(
    qp: *mut ibv_qp,
    attributes: *const ibv_qp_attr,
    mask: u32,
) -> c_int {
    status(|| {
        // SAFETY: the verbs contract.
        let (qp, given) = unsafe { (Qp::get(qp)?, input(attributes)?) };
        require(
            mask & (IBV_QP_ALT_PATH | IBV_QP_RATE_LIMIT) == 0,
            UNSUPPORTED,
        )?;
        let mask = AttributeMask::from_bits_retain(mask);
        qp.pair
            .modify(&translate(&given, mask, &qp.device)?, mask)?;
        if mask.contains(AttributeMask::AV) {
            *lock(&qp.address) = given.ah_attr;
        }
        Ok(())
    })
}

/// Fields outside the mask hold garbage, and are not checked.
fn translate(given: &ibv_qp_attr, mask: AttributeMask, device: &Device) -> Result<Attributes> {
    let mut new = Attributes::default();
    for attribute in mask {
        match attribute {
            AttributeMask::STATE => new.state = state(given.qp_state)?,
            AttributeMask::PKEY_INDEX => require(given.pkey_index == 0, INVALID)?,
            AttributeMask::PORT => require(given.port_num == device::PORT, INVALID)?,
            AttributeMask::AV => new.path = address::path(device, &given.ah_attr)?,
            AttributeMask::PATH_MTU => new.mtu = Mtu::from_code(given.path_mtu).ok_or(INVALID)?,
            AttributeMask::MIN_RNR_TIMER => {
                new.rnr_timer = RnrTimer::new(given.min_rnr_timer).ok_or(INVALID)?
            }
            _ => {}
        }
    }
    new.access = Access::from_bits_truncate(given.qp_access_flags);
    new.qkey = given.qkey;
    new.dest_qp = Qpn::new(given.dest_qp_num);
    new.receive_psn = Psn::new(given.rq_psn);
    new.send_psn = Psn::new(given.sq_psn);
    new.timeout = given.timeout;
    new.retries = given.retry_cnt;
    new.rnr_retries = given.rnr_retry;
    new.max_rd_atomic = given.max_rd_atomic;
    new.max_dest_rd_atomic = given.max_dest_rd_atomic;
    Ok(new)
}

pub fn service(qp_type: u32) -> Result<Service> {
    match qp_type {
        IBV_QPT_RC => Ok(Service::Rc),
        IBV_QPT_UC => Ok(Service::Uc),
        IBV_QPT_UD => Ok(Service::Ud),
        _ => Err(UNSUPPORTED),
    }
}

pub fn state(code: u32) -> Result<State> {
    Ok(match code {
        IBV_QPS_RESET => State::Reset,
        IBV_QPS_INIT => State::Init,
        IBV_QPS_RTR => State::ReadyToReceive,
        IBV_QPS_RTS => State::ReadyToSend,
        IBV_QPS_SQD => return Err(UNSUPPORTED),
        IBV_QPS_SQE => State::SendError,
        IBV_QPS_ERR => State::Error,
        _ => return Err(INVALID),
    })
}

pub unsafe extern "C" fn query_qp(
    qp: *mut ibv_qp,
    out: *mut ibv_qp_attr,
    _mask: c_int,
    init: *mut ibv_qp_init_attr,
) -> c_int {
    status(|| {
        // SAFETY: the verbs contract.
        let (qp, out, init) = unsafe { (Qp::get(qp)?, argument(out)?, argument(init)?) };
        let now = qp.pair.attributes()?;
        *init = qp.init;
        *out = ibv_qp_attr {
            qp_state: now.state as u32,
            cur_qp_state: now.state as u32,
            path_mtu: now.mtu as u32,
            qkey: now.qkey,
            rq_psn: now.receive_psn.get(),
            sq_psn: now.send_psn.get(),
            dest_qp_num: now.dest_qp.get(),
            qp_access_flags: now.access.bits(),
            cap: qp.init.cap,
            ah_attr: *lock(&qp.address),
            max_rd_atomic: now.max_rd_atomic,
            max_dest_rd_atomic: now.max_dest_rd_atomic,
            min_rnr_timer: now.rnr_timer.code(),
            port_num: device::PORT,
            timeout: now.timeout,
            retry_cnt: now.retries,
            rnr_retry: now.rnr_retries,
            ..FromZeros::new_zeroed()
        };
        Ok(())
    })
}

pub unsafe extern "C" fn destroy_qp(qp: *mut ibv_qp) -> c_int {
    // SAFETY: the verbs contract.
    status(|| unsafe {
        require(!Qp::get(qp)?.pair.is_attached(), BUSY)?;
        Qp::destroy(qp, |read| {
            wait_until(&raw mut (*qp).mutex, &raw mut (*qp).cond, || {
                (*qp).events_completed == read
            })
        })
    })
}

pub unsafe extern "C" fn attach_mcast(qp: *mut ibv_qp, group: *const [u8; 16], _lid: u16) -> c_int {
    // SAFETY: the verbs contract.
    status(|| unsafe { Ok(Qp::get(qp)?.pair.attach_multicast(Gid(input(group)?))?) })
}

pub unsafe extern "C" fn detach_mcast(qp: *mut ibv_qp, group: *const [u8; 16], _lid: u16) -> c_int {
    // SAFETY: the verbs contract.
    status(|| unsafe { Ok(Qp::get(qp)?.pair.detach_multicast(Gid(input(group)?))?) })
}
