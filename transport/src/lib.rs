//! The RDMA transport as state machines: queue pairs, RC, UC and UD, and the connection manager.
//!
//! It has no socket, clock or `unsafe`. Time, memory and the wire come through [`Host`].

#![forbid(unsafe_code)]

mod attributes;
mod backlog;
pub mod cm;
mod completion;
mod direct;
mod flow;
mod host;
mod inbound;
mod incident;
pub mod limits;
mod memory;
mod outbound;
mod pacer;
mod qp;
mod quirks;
mod rc;
mod receive_queue;
mod send_queue;
mod spec;
mod unreliable;
mod wait;
mod work;

pub use attributes::{AttributeMask, Attributes, ModifyError, Path, State};
pub use backlog::Backlog;
pub use completion::{Completion, CompletionKind, Status};
pub use direct::{Declined, DirectOperation, DirectRequest};
pub use flow::Window;
pub use host::{Counter, CqId, Host, QpEvent, Route, SrqId, XrcQueue};
pub use incident::{Answers, Flaw, Incident, Mismatch, Refusal};
pub use memory::{Access, Atomic, Binding, Domain, Fault, Memory, Sge, Source};
pub use pacer::{Mark, Pacer, next_look};
pub use qp::QueuePair;
pub use receive_queue::ReceiveQueue;
pub use spec::{Capacity, QpSpec};
pub use wait::Wait;
pub use work::{Action, Destination, Payload, PostError, Remote, SendFlags, SendRequest};
