//! Runs the program in `benches/c/vm`, in which the kernel copies between two processes.

use std::process::Command;

use anyhow::Result;

use crate::sample::Sample;
use crate::testbed::Testbed;
use crate::{figures, processes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProcessVm {
    /// Both spin on their own memory, and write to the other's.
    PingPong { message: usize },
    /// Into a process that sleeps.
    Write { message: usize },
    /// From a process that sleeps.
    Read { message: usize },
}

impl ProcessVm {
    pub fn measure(self, testbed: &Testbed) -> Result<Sample> {
        let (work, message) = match self {
            Self::PingPong { message } => ("ping-pong", message),
            Self::Write { message } => ("write", message),
            Self::Read { message } => ("read", message),
        };
        let [server, client] = testbed.network.cpus();
        let line = format!("{work} {message} {} {server} {client}", testbed.seconds);
        let mut command = Command::new(std::env::current_exe()?.with_file_name("process-vm"));
        command.args(line.split(' '));
        let finished = processes::run(testbed, &[], &[command], "copying")?;
        let figure = |name| figures::first(&finished.clients[0], name);
        Ok(match self {
            Self::PingPong { .. } => Sample::of_latency(figure("microseconds")?),
            _ => Sample::of_stream(figure("bytes_per_second")?, message, finished.busy_cores),
        })
    }
}
