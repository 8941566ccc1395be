//! What stands behind an `ibv_qp`.

use rxe_rs_os::Lock;
use rxe_rs_provider::{Device, QueuePair};
use rxe_rs_verbs_abi::driver::verbs_qp;
use rxe_rs_verbs_abi::verbs::{ibv_ah_attr, ibv_qp_init_attr};

use super::object::Object;
use super::section::Section;
use super::staging::Builder;
use crate::boundary::Errno;

pub type Qp = Object<verbs_qp, QpState>;

pub struct QpState {
    pub pair: QueuePair,
    pub builder: Section<Builder>,
    pub device: Device,
    /// These two are kept only to answer queries.
    pub init: ibv_qp_init_attr,
    pub address: Lock<ibv_ah_attr>,
}

impl QpState {
    pub fn blame(&self, errno: Errno) -> Errno {
        errno.about(format_args!("QP {}", self.pair.qpn()))
    }
}
