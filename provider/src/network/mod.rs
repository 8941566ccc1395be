//! What the kernel knows of this host's network: interfaces, routes and neighbours.

pub(crate) mod interfaces;
pub mod netlink;
pub(crate) mod routes;
