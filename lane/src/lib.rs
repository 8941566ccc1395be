//! The data path: one lane's QPs, their scheduler, and the CQs that they complete on.
//!
//! It has no socket and reads no clock. Packets leave by a [`rxe_rs_link::Link`], and the time is
//! what the caller has put into the ledger. Events go to the queues that its objects were made
//! with, and explanations wait in the log's backlog.

#![forbid(unsafe_code)]

mod adversary;
mod completions;
mod entry;
mod following;
mod grants;
mod groups;
mod held;
mod incidents;
mod lane;
mod neighbours;
mod numbers;
mod owner;
mod postings;
mod qps;
mod quirks;
mod resources;
mod schedule;
mod silence;
mod srq;

pub use completions::{Completions, CqState, Notify};
pub use entry::Losses;
pub use lane::{Lane, explain_stray};
pub use neighbours::SERVED_COUNTERS;
pub use owner::Owner;
pub use qps::LATE_ACK;
pub use resources::Resources;
pub use srq::{Srq, XrcBinding};
