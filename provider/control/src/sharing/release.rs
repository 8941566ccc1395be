//! Keeps different releases off one port, since their messages and their shared memory differ.
//!
//! Beside its slot's name, each member holds a badge: a second name, which includes its release.
//! A newcomer looks for the badge and asks nothing, so it judges a stopped process rightly too.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Shutdown, SocketAddrUnix, SocketType};
use rxe_rs_error::Error;
use rxe_rs_os::{self as os, Private};

/// Raise this with each change to a message, a status, a port lock, a ring or the direct-access
/// directory, so that two builds with one package version still refuse each other.
const PROTOCOL: u32 = 5;
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The longest that a dying process is expected to keep its slot's name after losing its badge.
const EXIT_TIME: Duration = Duration::from_millis(500);

fn badge_name(udp_port: u16, slot: u8) -> Result<SocketAddrUnix, Errno> {
    let name = format!("rxe-rs/{udp_port}/{slot}/{VERSION}/{PROTOCOL}");
    SocketAddrUnix::new_abstract_name(name.as_bytes())
}

pub fn take_badge(udp_port: u16, slot: u8) -> Result<Private<OwnedFd>, Errno> {
    let badge = Private::new(os::open_socket(AddressFamily::UNIX, SocketType::DGRAM)?);
    net::bind(&*badge, &badge_name(udp_port, slot)?)?;
    // Nothing reads the badge, so it must not collect datagrams.
    let _ = net::shutdown(&*badge, Shutdown::Read);
    Ok(badge)
}

pub fn has_badge(udp_port: u16, slot: u8) -> io::Result<bool> {
    let probe = Private::new(os::open_socket(AddressFamily::UNIX, SocketType::DGRAM)?);
    Ok(net::connect(&*probe, &badge_name(udp_port, slot)?).is_ok())
}

/// A process of our user that holds a slot without our release's badge.
pub struct Outsider {
    pub process: u32,
    pub connection: Private<OwnedFd>,
}

impl Outsider {
    /// Waits to see whether the process stays. The kernel closes a dying process's sockets one by
    /// one, so a member of our own release looks like an outsider for a moment.
    pub fn stays(&self) -> bool {
        let give_up = rxe_rs_link::now() + EXIT_TIME;
        while let Some(left) = give_up.left_at(rxe_rs_link::now()) {
            let mut fds = [PollFd::new(&*self.connection, PollFlags::RDHUP)];
            os::wait_for(&mut fds, Some(left));
            if !fds[0].revents().is_empty() {
                return false;
            }
        }
        true
    }
}

/// The error for a process of another release on this port.
pub fn clash(process: u32, udp_port: u16) -> Error {
    Error::OtherRelease {
        process,
        release: format!("{VERSION}, protocol {PROTOCOL}"),
        udp_port,
    }
}
