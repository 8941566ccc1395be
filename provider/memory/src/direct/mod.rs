//! Direct access: a requester on this host copies to and from the target's memory itself.
//!
//! The target keeps a directory of its keys and its connections in shared memory. A requester announces
//! its copy there, asks [`rxe_rs_transport::admit`] as the responder would, and makes one system call.
//! If a check fails the requester sends packets instead, so the responder reports every error.
//!
//! A key that is withdrawn must stop working even for a requester that was stopped between its check
//! and its copy. So each copy starts at the gate, a page that the target can take away.
//!
//! A region that is shared memory and in steady use is mapped by the requester, and its copies then
//! need no system call. Their gate is a restartable sequence, which checks that the same page is open.

mod announcements;
mod copy;
mod cursor;
mod directory;
mod exposure;
mod gate;
mod layout;
#[cfg(test)]
mod model;
mod neighbour;
mod presence;
mod restartable;
#[cfg(test)]
mod tests;
mod views;

pub use announcements::Requester;
pub use copy::{Kernel, Linux, try_copying};
pub use directory::Connection;
pub use exposure::{Exposure, Listing};
pub use layout::{Invitation, Served, SharedCapture};
pub use neighbour::Neighbour;
pub use presence::Presence;
