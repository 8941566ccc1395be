//! Shared receive queues.

use std::ffi::c_int;

use rxe_rs_provider::SharedReceiveQueue;
use rxe_rs_verbs_abi::verbs::*;
use zerocopy::FromZeros;

use super::memory::Pd;
use super::object::{Object, wait_until};
use crate::boundary::{BUSY, INVALID, UNSUPPORTED, argument, input, pointer, require, status};

pub type Srq = Object<ibv_srq, SharedReceiveQueue>;

pub unsafe extern "C" fn create_srq(pd: *mut ibv_pd, init: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    // SAFETY: the verbs contract.
    pointer(|| unsafe {
        let ((context, domain), init) = (Pd::with_context(pd)?, argument(init)?);
        Srq::create(context, |_, tag| {
            let queue = domain.create_srq(init.attr.max_wr, init.attr.max_sge, tag)?;
            (init.attr.max_wr, init.attr.max_sge) = (queue.depth(), queue.max_sges());
            Ok((
                ibv_srq {
                    context,
                    pd,
                    srq_context: init.srq_context,
                    ..FromZeros::new_zeroed()
                },
                queue,
            ))
        })
    })
}

pub unsafe extern "C" fn modify_srq(
    srq: *mut ibv_srq,
    attributes: *const ibv_srq_attr,
    mask: u32,
) -> c_int {
    // SAFETY: the verbs contract.
    status(|| unsafe {
        require(mask & !(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) == 0, INVALID)?;
        require(mask & IBV_SRQ_MAX_WR == 0, UNSUPPORTED)?;
        if mask & IBV_SRQ_LIMIT != 0 {
            Srq::get(srq)?.arm(input(attributes)?.srq_limit)?;
        }
        Ok(())
    })
}

pub unsafe extern "C" fn query_srq(srq: *mut ibv_srq, out: *mut ibv_srq_attr) -> c_int {
    // SAFETY: the verbs contract.
    status(|| unsafe {
        let queue = Srq::get(srq)?;
        *argument(out)? = ibv_srq_attr {
            max_wr: queue.depth(),
            max_sge: queue.max_sges(),
            srq_limit: queue.limit()?,
        };
        Ok(())
    })
}

pub unsafe extern "C" fn destroy_srq(srq: *mut ibv_srq) -> c_int {
    // SAFETY: the verbs contract.
    status(|| unsafe {
        require(!Srq::get(srq)?.is_in_use(), BUSY)?;
        Srq::destroy(srq, |read| {
            wait_until(&raw mut (*srq).mutex, &raw mut (*srq).cond, || {
                (*srq).events_completed == read
            })
        })
    })
}
