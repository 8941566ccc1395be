//! Tells the user what went wrong: the object, the values, the rule and the likely fix.

mod incidents;
mod log;
mod memory;
mod network;

pub(crate) use incidents::describe;
pub use log::{Kind, Weight, explain, is_strict, note_success, report_finding, sum_up, tell_user};
pub(crate) use log::{configure, tell_unless_off};
pub(crate) use network::Reach;
