//! The device: its objects as a safe API, and the engine and sockets under them.
//!
//! This crate knows nothing of libibverbs. Its `unsafe` is in `memory`, `objects::mr`,
//! `link::{local::ring, message, mmsg, uring}` and `system`.

mod capture;
mod cm;
mod device;
mod engine;
mod error;
mod events;
mod explain;
mod faults;
mod lanes;
pub mod limits;
mod link;
mod mad;
mod memory;
mod objects;
mod port;
mod port_watch;
mod settings;
mod sharing;
mod status;
mod strict;
mod system;

pub use cm::{CmChannel, CmEvent, CmEventKind, CmId, CmOption, CmRoute, PortSpace};
pub use device::Device;
pub use engine::Notify;
pub use error::Error;
pub use events::{AsyncEvent, AsyncEventKind, EventQueue};
#[doc(hidden)]
pub use explain::{
    Kind, Weight, explain, is_strict, note_success, report_finding, sum_up, tell_user,
};
pub use faults::{FaultSpec, FaultSpecError};
#[doc(hidden)]
pub use mad::{MadAddress, MadDelivery, MadError, MadFilter, MadPort, PortCounters};
pub use objects::{
    AddressHandle, CompletionChannel, CompletionQueue, Context, DeviceMemory, Existence,
    MemoryRegion, MemoryWindow, ProtectionDomain, QpInit, QueuePair, SendBatch, SharedReceiveQueue,
    Span, WindowKind, XrcDomain,
};
pub use port::Port;
#[doc(hidden)]
pub use rxe_rs_packet::mad::Mad;
pub use rxe_rs_packet::{Gid, Key, Mtu, Psn, Qpn, RnrTimer, Service};
pub use rxe_rs_transport::cm::{CmError, Terms};
pub use rxe_rs_transport::{
    Access, Action, Atomic, AttributeMask, Attributes, Binding, Capacity, Completion,
    CompletionKind, Destination, Fault, ModifyError, Path, Payload, PostError, QpEvent, Remote,
    SendFlags, SendRequest, Sge, State, Status,
};
pub use settings::{Datapath, LocalLink, LogLevel, Settings};
#[doc(hidden)]
pub use system::{Uncancellable, namespace_name, private_directories};
#[doc(hidden)]
pub use {
    capture::start_capture,
    faults::Call,
    status::{CmIdStatus, LaneStatus, QpStatus},
};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic that was caught at the C boundary must not fail every later call.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
