//! Runs the program in `benches/c/unreliable`, for how many UC or UD messages arrive.

use anyhow::Result;

use crate::driver::Driver;
use crate::figures;
use crate::perftest::Transport;
use crate::processes::{self, PORT};
use crate::sample::{Metric, Sample};
use crate::testbed::Testbed;

/// Sends at full speed and MTU 4096, to a receiver that polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Delivery {
    pub driver: Driver,
    pub transport: Transport,
    pub message: usize,
}

impl Delivery {
    pub fn measure(&self, testbed: &Testbed) -> Result<Sample> {
        let program = std::env::current_exe()?.with_file_name("unreliable");
        let command = |host, role: &str| {
            let (transport, seconds) = (self.transport.name(), testbed.seconds);
            let line = format!("{transport} {} {seconds} {PORT} {role}", self.message);
            let mut command = self.driver.command(testbed, host, &program);
            command.args(line.split(' '));
            [command]
        };
        let network = testbed.network;
        let server = command(&network.server, "receive");
        let client = command(&network.client, &network.server.address.to_string());
        let finished = processes::run(testbed, &server, &client, "sending")?;
        let count = |name| figures::first(&finished.clients[0], name);
        Ok(Sample::default().with(Metric::Delivered, count("received")? / count("sent")?))
    }
}
