//! The program's memory: regions, windows, their keys, and the copies in and out.
//!
//! A region's pages are pinned when the program frees or unmaps them through libc. A raw system call
//! goes unseen, so every copy must also survive an unmapped page. The crate knows QPs only by their
//! numbers, and sends no packet.

mod cache;
mod checkers;
mod direct;
mod explain;
mod guard;
mod poison;
mod region;
mod regions;
mod stale;

pub use cache::RegionCache;
pub use direct::{
    Connection, Exposure, Invitation, Kernel, Linux, Listing, Neighbour, Presence, Requester,
    Served, SharedCapture, try_copying,
};
pub use explain::{UNMAPPED, access_fault, local_fault, missing_qp_flag};
pub use guard::{
    adopt_fault_action, change_signal_mask, exchange_fault_action, guards_against, probe,
};
pub use region::Region;
pub use regions::{Regions, WindowKind};
