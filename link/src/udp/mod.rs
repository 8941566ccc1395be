//! Packets through UDP sockets.

mod arrivals;
pub mod datapath;
mod gso;
pub mod message;
mod mmsg;
pub mod outbox;
pub mod prober;
pub mod senders;
pub mod sockets;
mod unresolved;
mod uring;
