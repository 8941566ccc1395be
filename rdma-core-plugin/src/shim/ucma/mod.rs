//! The `rdma_cm` device: each open is an event channel, and each write a command.

mod channel;
mod commands;
mod encode;
mod events;
mod request;
mod table;

pub use channel::{Channel, open};
pub use commands::execute;
pub use request::Request;
pub use table::id_count;

/// Where the kernel has the device too, librdmacm expects its number.
pub fn device_number() -> u64 {
    let text = std::fs::read_to_string("/sys/class/misc/rdma_cm/dev").unwrap_or_default();
    let numbers = text
        .trim()
        .split_once(':')
        .and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    numbers.map_or(0, |(major, minor)| rustix::fs::makedev(major, minor))
}
