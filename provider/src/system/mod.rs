//! What we need of Linux and libc that no crate gives us safely.

#![allow(unsafe_code)]

mod directory;
mod file_lock;
mod fork;
mod shared;
mod socket;
mod thread;

pub use directory::{namespace_name, private_directories};
pub(crate) use file_lock::{find_lock, set_lock};
pub(crate) use fork::{Private, generation};
pub(crate) use shared::SharedMemory;
pub(crate) use socket::{attach_steering, enable_option, set_option};
pub use thread::Uncancellable;
pub(crate) use thread::spawn;

/// From the kernel, so that neither a peer nor a forked twin can foresee it.
pub(crate) fn random() -> u32 {
    let mut bytes = [0; 4];
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })
    .expect("Linux has getrandom");
    u32::from_ne_bytes(bytes)
}

/// Adds one to an eventfd. Only a count near 2⁶⁴ fails.
pub(crate) fn signal(eventfd: &std::os::fd::OwnedFd) {
    let _ = rustix::io::write(eventfd, &1u64.to_ne_bytes());
}
