//! Stands in for the kernel's RDMA files. Every other call passes through untouched.

pub mod descriptors;
mod interpose;
mod netlink;
mod paths;
mod sysfs;
mod tree;
mod ucma;
mod umad;
mod uverbs;

pub use ucma::id_count as cm_id_count;
