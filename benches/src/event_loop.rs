//! Runs the program in `benches/c/events`: a server and a client that sleep in epoll.

use std::process::Command;

use anyhow::Result;

use crate::driver::Driver;
use crate::figures;
use crate::processes::{self, PORT};
use crate::sample::{Metric, Sample};
use crate::testbed::Testbed;

/// Each connection has one request in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventLoop {
    /// `None` is TCP.
    pub driver: Option<Driver>,
    pub connections: u32,
}

impl EventLoop {
    pub fn measure(&self, testbed: &Testbed) -> Result<Sample> {
        let program = std::env::current_exe()?.with_file_name("event-loop");
        let network = testbed.network;
        let command = |host, role| {
            let (mut command, transport) = match self.driver {
                Some(driver) => (driver.command(testbed, host, &program), "rdma"),
                None => (Command::new(&program), "tcp"),
            };
            let line = format!(
                "{transport} {role} {} {} {} {PORT}",
                network.server.address, self.connections, testbed.seconds
            );
            command.args(line.split(' '));
            [command]
        };
        let server = command(&network.server, "serve");
        let client = command(&network.client, "call");
        let finished = processes::run(testbed, &server, &client, "calling")?;
        let rate = figures::first(&finished.clients[0], "requests_per_second")?;
        let cpu_time = finished.busy_cores.map(|cores| cores / rate * 1e6);
        Ok(Sample::default()
            .with(Metric::RequestRate, rate / 1e3)
            .with(Metric::CpuTime, cpu_time))
    }
}
