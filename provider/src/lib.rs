//! The rxe-rs device as a Rust API, with no libibverbs.
//!
//! A [`Device`] gives a [`Context`], and that gives protection domains, memory regions and queues,
//! as in verbs. Each keeps alive what it was made from, and is destroyed when it is dropped. A
//! [`CmChannel`] connects queue pairs. This program is `provider/examples/hello.rs`:
//!
//! ```no_run
#![doc = include_str!("../examples/hello.rs")]
//! ```
//!
//! # Memory
//!
//! A region from [`ProtectionDomain::alloc_mr`] owns its bytes and lends no reference to them.
//! [`MemoryRegion::read`] and [`MemoryRegion::write`] copy while the device stands still. Work
//! requests name memory by key, so one whose region has been dropped fails with an error
//! completion. Only [`ProtectionDomain::register`], for memory of your own, is `unsafe`.
//!
//! Registering installs a handler for SIGSEGV and SIGBUS, which passes other faults on.
//!
//! # Stability
//!
//! What these pages show keeps working in later releases. Hidden items serve the plugin and the
//! command, and may change.

// This crate knows nothing of libibverbs. Its `unsafe` is in `memory`, `objects::mr`, `system` and
// `link::{local, message, mmsg, uring}`.

mod capture;
mod cm;
mod device;
mod engine;
mod error;
mod events;
mod explain;
mod faults;
#[doc(hidden)]
pub mod internal;
mod lanes;
#[doc(hidden)]
pub mod limits;
mod link;
mod mad;
mod memory;
mod milestones;
mod network;
mod objects;
mod port;
mod port_watch;
mod quirks;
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
pub use faults::{FaultSpec, FaultSpecError};
use internal::*;
#[doc(inline)]
pub use limits::Limits;
pub use objects::{
    AddressHandle, CompletionChannel, CompletionQueue, Context, MemoryRegion, ProtectionDomain,
    QpInit, QueuePair, SharedReceiveQueue, Span,
};
pub use port::Port;
pub use rxe_rs_packet::{Gid, Key, Mtu, Psn, Qpn, RnrTimer, Service};
pub use rxe_rs_transport::cm::{CmError, Terms};
pub use rxe_rs_transport::{
    Access, Action, Atomic, AttributeMask, Attributes, Capacity, Completion, CompletionKind,
    Destination, Fault, ModifyError, Path, Payload, PostError, QpEvent, Remote, SendFlags,
    SendRequest, Sge, State, Status,
};
pub use settings::{Datapath, Gso, LocalLink, LogLevel, Settings};
