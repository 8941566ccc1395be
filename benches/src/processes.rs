//! Runs servers and clients on their hosts, and meters the CPUs while traffic flows.

use std::fs;
use std::process::Command;

use anyhow::{Result, bail};

use crate::child::{self, Child};
use crate::cpu::Meter;
use crate::testbed::Testbed;

/// The first TCP port on which servers meet their clients.
pub const PORT: u16 = 18515;

pub struct Finished {
    pub servers: Vec<String>,
    pub clients: Vec<String>,
    pub busy_cores: Option<f64>,
    pub server_load: Option<f64>,
}

/// The servers listen on [`PORT`] and upwards. Traffic is taken to start when a process prints
/// `start_marker`, and to last for the testbed's duration or until a process exits.
pub fn run(
    testbed: &Testbed,
    servers: &[Command],
    clients: &[Command],
    start_marker: &str,
) -> Result<Finished> {
    let mut children = Vec::new();
    testbed.network.server.enter()?;
    for (command, port) in servers.iter().zip(PORT..) {
        let mut server = Child::spawn("the server", command, testbed.time_limit())?;
        child::wait_for(|| Ok(server.has_finished()? || is_listening(port)?))?;
        children.push(server);
    }
    if servers.is_empty() {
        testbed.network.enter_with_both_cpus()?;
    } else {
        testbed.network.client.enter()?;
    }
    for command in clients {
        children.push(Child::spawn("the client", command, testbed.time_limit())?);
    }

    child::wait_for(|| {
        let outputs = outputs(&children)?;
        Ok(count_finished(&mut children)? > 0 || outputs.concat().contains(start_marker))
    })?;
    let meter = Meter::start(testbed.network.cpus())?;
    // It stops early, so that a late look does not take in the teardown.
    let span = testbed.duration().mul_f64(0.8);
    child::wait_for(|| Ok(count_finished(&mut children)? > 0 || meter.elapsed() >= span))?;
    let loads = meter.loads()?;
    child::wait_for(|| Ok(count_finished(&mut children)? == children.len()))?;

    let (servers, clients) = children.split_at(servers.len());
    Ok(Finished {
        servers: outputs(servers)?,
        clients: outputs(clients)?,
        busy_cores: loads.map(|[server, client]| server + client),
        server_load: loads.map(|[server, _]| server),
    })
}

fn outputs(children: &[Child]) -> Result<Vec<String>> {
    children.iter().map(Child::output).collect()
}

/// One side's failure soon fails the other, and either may hold the cause, so all are quoted.
fn count_finished(children: &mut [Child]) -> Result<usize> {
    let (mut finished, mut failures) = (0, Vec::new());
    for child in children {
        match child.has_finished() {
            Ok(has_finished) => finished += usize::from(has_finished),
            Err(error) => failures.push(error.to_string()),
        }
    }
    if !failures.is_empty() {
        bail!(failures.join("\n"));
    }
    Ok(finished)
}

/// Looks in this thread's namespace. A trial connection would use up the server's one `accept`.
fn is_listening(port: u16) -> Result<bool> {
    const LISTEN: &str = "0A";
    let port = format!(":{port:04X}");
    let mut sockets = fs::read_to_string("/proc/thread-self/net/tcp")?;
    sockets += &fs::read_to_string("/proc/thread-self/net/tcp6").unwrap_or_default();
    Ok(sockets.lines().any(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        matches!(fields[..], [_, local, _, LISTEN, ..] if local.ends_with(&port))
    }))
}
