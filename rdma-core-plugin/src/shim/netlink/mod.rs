//! `NETLINK_RDMA`, by which libibverbs lists devices and iproute2's `rdma` describes them.

mod answers;
mod message;
mod resources;
pub mod socket;
