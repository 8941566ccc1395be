//! Asks every member for its status, without joining the port.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, SendFlags, sockopt};

use super::messages::kind;
use super::{Slot, mesh};

const PATIENCE: Duration = Duration::from_millis(500);

/// Each member's process ID, and the file with its status unless it is stopped.
pub(crate) fn ask_for_status(udp_port: u16) -> io::Result<Vec<(u32, Option<File>)>> {
    let mut asked = Vec::new();
    for slot in Slot::CLAIMABLE {
        let socket = mesh::open()?;
        let member = net::connect(&*socket, &mesh::name(udp_port, slot)?)
            .and_then(|()| sockopt::socket_peercred(&*socket));
        if let Some(member) = member
            .ok()
            .filter(|member| member.uid == rustix::process::geteuid())
        {
            let _ = net::send(&*socket, &[kind::STATUS, 0, 0, 0], SendFlags::NOSIGNAL);
            asked.push((member.pid.as_raw_pid() as u32, socket));
        }
    }
    let deadline = Instant::now() + PATIENCE;
    let answers = asked.into_iter().filter_map(|(process, socket)| {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        if poll(&mut [PollFd::new(&*socket, PollFlags::IN)], left.as_ref()) == Ok(0) {
            return Some((process, None));
        }
        // One that has just ended is left out.
        let (_, status) = mesh::receive(&socket, &mut [0; 4]).ok()?;
        Some((process, Some(status?.into())))
    });
    Ok(answers.collect())
}
