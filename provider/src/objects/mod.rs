//! The verbs objects. Each keeps alive what it was made from, and is destroyed when dropped.

mod ah;
mod context;
mod cq;
mod mr;
mod pd;
mod qp;
mod srq;

pub use ah::AddressHandle;
pub use context::Context;
pub use cq::{CompletionChannel, CompletionQueue};
pub use mr::MemoryRegion;
pub use pd::ProtectionDomain;
pub use qp::{QpInit, QueuePair, SendBatch};
pub use srq::SharedReceiveQueue;
