//! Runs stock perftest servers and clients.

mod output;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::driver::Driver;
use crate::network::Host;
use crate::processes::{self, PORT};
use crate::sample::{MIB, Metric, Sample};
use crate::testbed::{Place, Testbed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Perftest {
    pub driver: Driver,
    pub transport: Transport,
    pub verb: Verb,
    pub shape: Shape,
    pub message: usize,
    pub mtu: usize,
    /// Sleep for completions, rather than poll.
    pub events: bool,
    /// Each side's buffer is a file in shared memory, which its peer can map.
    pub is_shareable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    PingPong,
    /// `pairs` servers and clients at once, each with `qps` QPs of `depth` requests.
    Stream {
        pairs: u16,
        qps: u32,
        depth: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Write,
    Send,
    Read,
    /// Fetch and add.
    Atomic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    Rc,
    Uc,
    Ud,
    Xrc,
}

impl Perftest {
    pub fn stream(verb: Verb, message: usize, mtu: usize) -> Self {
        Self {
            driver: Driver::URING,
            transport: Transport::Rc,
            verb,
            shape: Shape::Stream {
                pairs: 1,
                qps: 1,
                depth: 128,
            },
            message,
            mtu,
            events: false,
            is_shareable: false,
        }
    }

    pub fn ping_pong(message: usize) -> Self {
        Self {
            shape: Shape::PingPong,
            ..Self::stream(Verb::Send, message, 4096)
        }
    }

    pub fn on(self, driver: Driver) -> Self {
        Self { driver, ..self }
    }

    pub fn over(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    pub fn on_shareable_memory(self) -> Self {
        Self {
            is_shareable: true,
            ..self
        }
    }

    pub fn measure(&self, testbed: &Testbed) -> Result<Sample> {
        // Under emulation perftest now and then fails to calibrate its clock, and reports 0.
        let retries = if testbed.place == Place::Kernel { 3 } else { 0 };
        (0..retries).fold(self.measure_once(testbed), |outcome, _| {
            outcome.or_else(|_| self.measure_once(testbed))
        })
    }

    fn measure_once(&self, testbed: &Testbed) -> Result<Sample> {
        let network = testbed.network;
        let pairs = match self.shape {
            Shape::PingPong => 1,
            Shape::Stream { pairs, .. } => pairs,
        };
        let commands = |host| -> Vec<_> {
            let ports = PORT..PORT + pairs;
            ports
                .map(|port| self.command(testbed, host, port))
                .collect()
        };
        let (mut servers, mut clients) = (commands(&network.server), commands(&network.client));
        let sides = servers
            .iter_mut()
            .chain(&mut clients)
            .filter(|_| self.is_shareable);
        let _buffers: Vec<_> = sides.map(share_buffer).collect::<Result<_>>()?;
        for client in &mut clients {
            client.arg(network.server.address.to_string());
        }
        let finished = processes::run(testbed, &servers, &clients, "#bytes")?;

        // Without ACKs, a sender also counts what never arrives. Only a receiver of sends can count.
        let (side, texts) = match (self.transport, self.verb) {
            (Transport::Uc | Transport::Ud, Verb::Send) => ("server", &finished.servers),
            _ => ("client", &finished.clients),
        };
        let mut total = 0.0;
        for text in texts {
            total += self
                .figure(text, testbed)
                .with_context(|| format!("the {side} printed:\n{text}"))?;
        }
        Ok(match self.shape {
            Shape::PingPong => {
                let tail = output::tail_latency(&texts[0]).ok();
                Sample::of_latency(total).with(Metric::Tail, tail.map(|tail| tail / total))
            }
            Shape::Stream { .. } => Sample::of_stream(total, self.message, finished.busy_cores)
                .with(Metric::ServerLoad, finished.server_load),
        })
    }

    /// Microseconds, or bytes a second.
    pub fn figure(&self, text: &str, testbed: &Testbed) -> Result<f64> {
        // perftest lowers an MTU that the port cannot carry, and runs anyway.
        let mtu = output::mtu(text)?;
        ensure!(mtu == self.mtu, "the MTU was {mtu}, not {}", self.mtu);
        let (metric, scale) = match self.shape {
            Shape::PingPong => (Metric::Latency, 1.0),
            // A count needs no calibrated clock.
            _ if testbed.place == Place::Kernel => {
                let bytes = output::iterations(text)? * self.message as f64;
                return Ok(bytes / f64::from(testbed.seconds));
            }
            // Of the two columns for a stream, this one then has more digits.
            _ if self.message < self.mtu => (Metric::MessageRate, 1e6 * self.message as f64),
            _ => (Metric::Bandwidth, MIB),
        };
        Ok(output::figure(text, metric)? * scale)
    }

    pub fn command(&self, testbed: &Testbed, host: &Host, port: u16) -> Command {
        let (device, gid_index) = self.driver.device(testbed);
        let arguments = format!(
            "{} -d {device} -x {gid_index} -F -p {port} -c {} -s {} -m {}",
            self.tool(testbed),
            self.transport.name(),
            self.message,
            self.mtu,
        );
        // Line buffering shows when the traffic starts.
        let mut command = self.driver.command(testbed, host, "stdbuf");
        command
            .arg("-oL")
            .args(arguments.split(' '))
            .args(self.events.then_some("-e"));
        command
    }

    fn tool(&self, testbed: &Testbed) -> String {
        let (verb, seconds) = (self.verb.name(), testbed.seconds);
        let Shape::Stream { pairs, qps, depth } = self.shape else {
            // A timed latency test would report only the mean.
            let per_second = match (testbed.place, self.events) {
                (Place::Kernel, _) => 2_000,
                (_, true) => 10_000,
                (_, false) if self.verb == Verb::Send => 50_000,
                (_, false) => 20_000,
            };
            return format!("ib_{verb}_lat -n {}", per_second * seconds);
        };
        // Without a margin, a pair that starts first would count time that it had to itself.
        let margin = u32::from(pairs > 1);
        let duration = seconds + 2 * margin;
        let length = if self.events {
            // perftest refuses a duration with events.
            format!("-n {}", (2 << 30) / self.message * seconds as usize)
        } else {
            format!("-D {duration} -f {margin}")
        };
        // -N skips the search for a peak, which takes quadratic time.
        format!("ib_{verb}_bw {length} -N -q {qps} -t {depth}")
    }
}

/// Makes perftest take its buffer from a new file in shared memory, which goes when it is dropped.
fn share_buffer(perftest: &mut Command) -> Result<NamedTempFile> {
    // perftest maps what it needs without making the file grow. The rest takes no memory.
    const ROOM: u64 = 1 << 30;
    let file = NamedTempFile::new_in("/dev/shm")?;
    file.as_file().set_len(ROOM)?;
    perftest.arg(format!("--mmap={}", file.path().display()));
    Ok(file)
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Send => "send",
            Self::Read => "read",
            Self::Atomic => "atomic",
        }
    }
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::Xrc => "XRC",
        }
    }
}
