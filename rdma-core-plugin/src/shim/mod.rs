//! Stands in for the kernel's RDMA files. Every other call passes through untouched.

mod interpose;
mod netlink;
mod paths;
mod sysfs;
mod tree;
mod ucma;
mod umad;
mod uverbs;
