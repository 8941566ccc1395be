//! The slow way to a region, which strict mode, the adversary and memory checkers need.

mod registrations;
mod veils;

use std::ops::Range;

use rxe_rs_os::checkers::sanitizers;
use rxe_rs_os::log::tell_user;
use rxe_rs_packet::{Key, Qpn};
use rxe_rs_transport::Fault;

use crate::guard;

pub(crate) use registrations::Registrations;
pub(crate) use veils::{POISON, Veils};

#[derive(Debug, Default)]
pub(crate) struct Watch {
    /// In strict mode.
    pub registrations: Option<Registrations>,
    pub veils: Veils,
}

impl Watch {
    /// Call it before a QP touches a range of the region with this key. Returns false if a NIC
    /// would touch other pages than those that are there now.
    pub fn admits(
        &mut self,
        (qpn, key): (Qpn, Key),
        range: Range<usize>,
        is_write: bool,
    ) -> Result<bool, Fault> {
        // ThreadSanitizer loses track of a thread that jumps out of a signal handler.
        guard::fault_in(range.start, range.len(), is_write)?;
        if (self.registrations.as_mut()).is_some_and(|it| it.is_stale(qpn, key, &range, is_write)) {
            return Ok(false);
        }
        if sanitizers::is_forbidden(range.start, range.len()) {
            tell_user(format_args!(
                "QP {qpn}: the device {} {} bytes at {:#x} of MR {:#x}, and AddressSanitizer \
                 forbids that: keep a buffer until its work has completed",
                if is_write { "writes" } else { "reads" },
                range.len(),
                range.start,
                key.0
            ));
            sanitizers::report_access(range.start, range.len(), is_write);
        }
        self.veils.lift(range);
        Ok(true)
    }
}
