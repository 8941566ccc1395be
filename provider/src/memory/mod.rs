//! The program's memory. We cannot pin it, so every touch survives its being unmapped.

mod cache;
mod guard;
mod regions;

pub(crate) use cache::RegionCache;
pub(crate) use guard::probe;
pub(crate) use regions::{Region, Regions};
