//! How packets move: by UDP, on io_uring or `mmsg`, and through shared memory on one host.
//!
//! A lane puts packets into a [`Link`], which is an [`Egress`]. A [`Carrier`] sends what that has
//! queued, and hands what arrives to a [`Sink`]. Captures and faults are sinks that wrap another.
//! This crate knows QPs by their numbers only. Its `unsafe` is in `local` and `udp`.

mod board;
mod capture;
mod carrier;
mod egress;
mod faults;
mod interface;
mod local;
mod port;
mod reach;
mod shaper;
mod slot;
mod udp;
mod wrappers;

pub use board::{Board, OwnRow, Reading};
pub use capture::{Capture, start_capture};
pub use carrier::Carrier;
pub use egress::{Egress, destination_qp};
pub use faults::rules::Faults;
pub use interface::{
    Build, Counts, Fate, Ledger, Link, Origin, Outbound, Sink, Transit, envelope_of,
};
pub use local::outlets::{Outlets, RingReader};
pub use local::records::PathBytes;
pub use port::addresses::Addresses;
pub use port::events::{AsyncEvent, AsyncEventKind};
pub use port::known::{KnownPort, KnownPorts, PortWatch};
pub use port::programs_view::{AddressVector, GlobalRoute};
pub use port::routing::HOP_LIMIT;
pub use port::snapshot::{Port, is_rxe_rs};
pub use reach::Reach;
pub use slot::{PeerId, Slot};
pub use udp::prober::Prober;
pub use udp::senders::Flow;
pub use udp::sockets::{Receiver, bind_receiver, join_group};
