//! Runs the program in `benches/c`, for the shapes of traffic that perftest lacks.

use anyhow::{Context, Result, ensure};

use crate::driver::Driver;
use crate::figures;
use crate::processes::{self, PORT};
use crate::sample::{KIB, MIB, Metric, Sample};
use crate::testbed::Testbed;

/// RC writes at MTU 4096.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VerbsLoad {
    pub driver: Driver,
    pub writers: Writers,
    pub message: usize,
    pub depth: u32,
    pub idle_qps: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Writers {
    /// On the client, all into one process on the server.
    Processes(usize),
    /// Of one process, each to a QP of its own.
    Threads(usize),
}

impl VerbsLoad {
    pub fn measure(&self, testbed: &Testbed) -> Result<Sample> {
        let program = std::env::current_exe()?.with_file_name("verbs-load");
        let (Writers::Processes(writers) | Writers::Threads(writers)) = self.writers;
        let command = |host, role: &str| {
            let Self {
                message,
                depth,
                idle_qps,
                ..
            } = self;
            let seconds = testbed.seconds;
            let line = format!("{message} {depth} {seconds} {writers} {idle_qps} {PORT} {role}");
            let mut command = self.driver.command(testbed, host, &program);
            command.args(line.split(' '));
            command
        };
        let (server, client) = (&testbed.network.server, &testbed.network.client);
        let (servers, clients) = match self.writers {
            Writers::Threads(_) => (vec![], vec![command(client, "threads")]),
            Writers::Processes(_) => {
                let sender = |_| command(client, &server.address.to_string());
                let senders = (0..writers).map(sender).collect();
                (vec![command(server, "receive")], senders)
            }
        };
        let finished = processes::run(testbed, &servers, &clients, "writing")?;
        let text = finished.servers.concat() + &finished.clients.concat();
        parse(&text, writers, self.message, finished.busy_cores)
            .with_context(|| format!("the processes printed:\n{text}"))
    }
}

fn parse(text: &str, writers: usize, message: usize, busy_cores: Option<f64>) -> Result<Sample> {
    let values = |name| figures::all(text, name);
    let rates = || values("writes_per_second");
    let total: f64 = rates().sum();
    ensure!(rates().count() == writers, "a writer's rate is missing");
    ensure!(total > 0.0, "no write completed");

    let slowest = rates().reduce(f64::min).filter(|_| writers > 1);
    let largest = |name, unit: f64| values(name).reduce(f64::max).map(|bytes| bytes / unit);
    Ok(
        Sample::of_stream(total * message as f64, message, busy_cores)
            .with(
                Metric::LeastShare,
                slowest.map(|rate| rate * writers as f64 / total),
            )
            .with(Metric::DeviceMemory, largest("device_bytes", MIB))
            .with(Metric::IdleQpMemory, largest("idle_qp_bytes", KIB)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_SENDERS: &str = "writing\ndevice_bytes 3145728\n\
        writes_per_second 300.0\ndevice_bytes 1048576\nwrites_per_second 100.0\n";

    #[test]
    fn rates_add_up_and_memory_is_the_largest_process() {
        let sample = parse(TWO_SENDERS, 2, 1 << 20, None).unwrap();
        assert_eq!(sample.get(Metric::Bandwidth), Some(400.0));
        assert_eq!(sample.get(Metric::LeastShare), Some(0.5));
        assert_eq!(sample.get(Metric::DeviceMemory), Some(3.0));
        assert_eq!(sample.get(Metric::IdleQpMemory), None);
    }

    #[test]
    fn a_silent_writer_is_an_error() {
        assert!(parse(TWO_SENDERS, 3, 1 << 20, None).is_err());
    }
}
