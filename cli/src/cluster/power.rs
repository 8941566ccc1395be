//! Ends a host's processes as a power cut does.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags};
use rustix::net::sockopt::set_socket_linger;
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags, Signal};
use rxe_rs_settings::cluster::Host;

use crate::hosts;

fn numbers_in(directory: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn parent(pid: i32) -> Option<i32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status
        .lines()
        .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

/// The host's link must be down. This process and those that it descends from are spared, so that a
/// script can kill the host that it runs on.
pub fn cut(host: &Host) -> Result<()> {
    // A program may leave its host's network, but seldom its name.
    let namespace = hosts::namespace(host.descriptors[1])?.metadata()?.ino();
    let spared = Vec::from_iter(std::iter::successors(
        Some(std::process::id() as i32),
        |&pid| parent(pid),
    ));
    let find = |pid| {
        let handle = process::pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        let is_there = |thread| {
            fs::metadata(format!("/proc/{pid}/task/{thread}/ns/uts"))
                .is_ok_and(|it| it.ino() == namespace)
        };
        let is_victim =
            !spared.contains(&pid) && numbers_in(&format!("/proc/{pid}/task")).any(is_there);
        // All are stopped first, so that none sees another die.
        (is_victim && process::pidfd_send_signal(&handle, Signal::STOP).is_ok())
            .then_some((pid, handle))
    };
    // A process may have started another meanwhile.
    loop {
        let victims = Vec::from_iter(numbers_in("/proc").filter_map(find));
        if victims.is_empty() {
            return Ok(());
        }
        for (pid, handle) in &victims {
            forget_connections(*pid, handle);
            let _ = process::pidfd_send_signal(handle, Signal::KILL);
        }
        for (_, handle) in &victims {
            rxe_rs_os::wait_for(&mut [PollFd::new(handle, PollFlags::IN)], None);
        }
    }
}

/// Otherwise the kernel would keep each TCP connection, and say goodbye once the link is back.
fn forget_connections(pid: i32, handle: &OwnedFd) {
    for number in numbers_in(&format!("/proc/{pid}/fd")) {
        let copy = process::pidfd_getfd(handle, number, PidfdGetfdFlags::empty());
        // This fails for what is no socket.
        let _ = copy.and_then(|socket| set_socket_linger(socket, Some(Duration::ZERO)));
    }
}
