//! What only the plugin and the command use. It may change in any release.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use rxe_rs_packet::DEFAULT_PKEY;
pub use rxe_rs_packet::mad::Mad;
pub use rxe_rs_packet::mad::cm::reason;
pub use rxe_rs_transport::Binding;

pub use crate::capture::start_capture;
pub use crate::explain::{
    Kind, Weight, explain, is_strict, note_success, report_finding, sum_up, tell_user,
};
pub use crate::faults::Call;
pub use crate::mad::{MadAddress, MadDelivery, MadError, MadFilter, MadPort, PortCounters};
pub use crate::milestones::Milestone;
pub use crate::network::netlink;
pub use crate::objects::{DeviceMemory, Existence, MemoryWindow, SendBatch, WindowKind, XrcDomain};
pub use crate::status::{CmIdStatus, LaneStatus, QpStatus};
pub use crate::system::{Uncancellable, namespace_name, private_directories};

/// A panic that was caught at the C boundary must not fail every later call.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
