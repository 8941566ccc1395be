//! Address handles.

use std::sync::Arc;

use rxe_rs_packet::Qpn;
use rxe_rs_transport::{Destination, Path};

use super::pd::Pd;
use crate::ProtectionDomain;

pub struct AddressHandle {
    path: Path,
    _pd: Arc<Pd>,
}

impl ProtectionDomain {
    /// [`Port::path`](crate::Port::path) makes the path.
    pub fn create_ah(&self, path: Path) -> AddressHandle {
        AddressHandle {
            path,
            _pd: self.0.clone(),
        }
    }
}

impl AddressHandle {
    pub fn destination(&self, qpn: Qpn, qkey: u32) -> Destination {
        Destination {
            path: self.path,
            qpn,
            qkey,
        }
    }
}
