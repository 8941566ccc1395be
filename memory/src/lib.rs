//! The program's memory: regions, windows, their keys, and the copies in and out.
//!
//! We cannot pin it, so every touch survives its being unmapped. It knows nothing of QPs or packets.

mod cache;
mod explain;
mod guard;
mod regions;

pub use cache::RegionCache;
pub use explain::{UNMAPPED, access_fault, local_fault, missing_qp_flag};
pub use guard::{forget_signal_mask, probe};
pub use regions::{Region, Regions, WindowKind};
