//! The verbs objects. Each keeps alive what it was made from, and is destroyed when dropped.

mod ah;
mod census;
mod context;
mod cq;
mod dm;
mod mr;
mod mw;
mod pd;
mod qp;
mod srq;
mod xrc;

pub use ah::AddressHandle;
pub(crate) use census::Census;
pub use context::Context;
pub use cq::{CompletionChannel, CompletionQueue};
pub use dm::DeviceMemory;
pub use mr::{MemoryRegion, Span};
pub use mw::{MemoryWindow, WindowKind};
pub use pd::ProtectionDomain;
pub use qp::{QpInit, QueuePair, SendBatch};
pub use srq::SharedReceiveQueue;
pub use xrc::{Existence, XrcDomain};
