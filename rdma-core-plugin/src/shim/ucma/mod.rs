//! The `rdma_cm` device: each open is an event channel, and each write a command.

mod commands;
mod encode;
mod events;
mod reader;
mod request;
mod table;

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::OFlags;
use rxe_rs_provider::CmChannel;

use super::descriptors::{self, Descriptor};
use crate::boundary::Result;
use crate::device;
pub use request::execute;
pub use table::id_count;

/// The first device's CM serves them all. Closing a channel destroys its ids.
pub struct Channel(pub CmChannel, reader::Reader);

pub fn open(flags: OFlags) -> Result<OwnedFd> {
    let channel = Arc::new(Channel(
        device::all()?[0].create_cm_channel()?,
        reader::Reader::default(),
    ));
    let fd = descriptors::share(channel.0.events().as_fd(), Descriptor::Cm(channel.clone()))?;
    rustix::fs::fcntl_setfl(&fd, flags & OFlags::NONBLOCK)?;
    Ok(fd)
}

/// Where the kernel has the device too, librdmacm expects its number.
pub fn device_number() -> u64 {
    let text = fs::read_to_string("/sys/class/misc/rdma_cm/dev").unwrap_or_default();
    let numbers = text
        .trim()
        .split_once(':')
        .and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    numbers.map_or(0, |(major, minor)| rustix::fs::makedev(major, minor))
}

impl Channel {
    /// Tells it from other channels while it lives.
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // In a forked child the ids are the parent's, and the table's lock may be held for ever.
        if !self.0.device().is_inherited() {
            table::lock().remove_channel(self);
        }
    }
}
