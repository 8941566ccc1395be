//! What we need of Linux and libc as a guest in another program's process: forks, threads,
//! descriptors, the host's network and stderr.
//!
//! This crate knows nothing of RDMA. Only the modules that call libc allow `unsafe`.

mod beacon;
pub mod checkers;
mod descriptor;
mod directory;
mod doorbell;
mod epoll;
mod events;
mod file_lock;
mod fork;
mod lock;
pub mod log;
mod mappings;
mod namespace;
pub mod network;
pub mod passing;
pub mod pins;
mod process;
mod quirks;
mod random;
mod ready_list;
mod reopening;
mod shared;
mod sleepers;
mod socket;
mod startup;
mod thread;
mod time;
pub mod verdict;
mod view;

pub use beacon::{Beacon, Inode, inode_of};
pub use descriptor::Private;
pub use directory::{
    CLUSTER_SHARED, CLUSTER_USERS, CLUSTER_VARIABLE, cluster_directory, cluster_mount_point,
    lasting_directories, port_directories, private_directories,
};
pub use doorbell::Doorbell;
pub use epoll::{ready_tokens, wait_for_tokens};
pub use events::{EventQueue, Interest};
pub use file_lock::{find_lock, is_unlocked, set_lock, try_lock_alone};
pub use fork::{NoFork, generation, in_each_child, this_thread};
pub use lock::{Guard, Lock, lock, try_lock};
pub use mappings::Mapping;
pub use namespace::{namespace_directories, namespace_directory_of, namespace_name};
pub use process::{
    has_left_core, is_outside_calls, is_stopped, pid_namespace, shows_waiting_threads, thread_id,
};
pub use quirks::await_start;
pub use random::random;
pub use ready_list::{Awaited, ReadyList};
pub use shared::{SharedMemory, check_file_size};
pub use sleepers::Sleepers;
pub use socket::{attach_steering, enable_option, open_socket, peer_credentials, set_option};
pub use thread::{Uncancellable, change_signal_mask, is_own_thread, spawn};
pub use time::{clock, pause, wait_for, wait_until};
pub use verdict::Milestone;
pub use view::View;
