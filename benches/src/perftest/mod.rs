//! Runs a stock perftest server and client over RC, under `rxe-rs run`.

mod output;

use std::fmt;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::child::{self, Child};
use crate::network::Host;
use crate::probe::{Metric, Size, Testbed};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const QUEUE_DEPTH: usize = 128;
/// About a second's worth. A timed latency test would report only the mean.
const LATENCY_ITERATIONS: usize = 50_000;
/// The TCP port on which perftest exchanges its QP numbers.
const PORT: u16 = 18515;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Perftest {
    pub datapath: Datapath,
    pub verb: Verb,
    pub metric: Metric,
    pub message: usize,
    pub mtu: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Datapath {
    Uring,
    Mmsg,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Write,
    Send,
    Read,
}

impl Perftest {
    pub fn measure(&self, testbed: &Testbed) -> Result<f64> {
        let network = &testbed.network;

        network.server.enter()?;
        let command = self.command(testbed, &network.server);
        let mut server = Child::spawn("the server", &command, TIME_LIMIT)?;
        child::wait_for(|| Ok(server.has_finished()? || is_listening()?))?;

        network.client.enter()?;
        let mut command = self.command(testbed, &network.client);
        command.arg(network.server.address.to_string());
        let mut client = Child::spawn("the client", &command, TIME_LIMIT)?;

        // One side's failure soon fails the other, and either may hold the cause.
        child::wait_for(|| match (server.has_finished(), client.has_finished()) {
            (Ok(server), Ok(client)) => Ok(server && client),
            (Err(server), Err(client)) => bail!("{server}\n{client}"),
            (Err(error), _) | (_, Err(error)) => Err(error),
        })?;

        let text = client.output()?;
        self.figure(&text)
            .with_context(|| format!("the client printed:\n{text}"))
    }

    fn figure(&self, text: &str) -> Result<f64> {
        // perftest lowers an MTU that the port cannot carry, and runs anyway.
        let mtu = output::mtu(text)?;
        ensure!(mtu == self.mtu, "the MTU was {mtu}, not {}", self.mtu);
        output::figure(text, self.metric)
    }

    fn command(&self, testbed: &Testbed, host: &Host) -> Command {
        let verb = self.verb.name();
        let tool = match self.metric {
            // -N skips the search for a peak, which takes quadratic time.
            Metric::Bandwidth | Metric::MessageRate => {
                format!("ib_{verb}_bw -D 1 -N -t {QUEUE_DEPTH}")
            }
            Metric::Latency => format!("ib_{verb}_lat -n {LATENCY_ITERATIONS}"),
        };
        let arguments = format!(
            "run --netdev {} --datapath {} --socket-buffer {} -- \
             {tool} -d rxe-rs -x 0 -F -p {PORT} -s {} -m {}",
            host.netdev,
            self.datapath.name(),
            testbed.socket_buffer,
            self.message,
            self.mtu,
        );
        let mut command = Command::new(&testbed.rxe_rs);
        command.args(arguments.split(' '));
        command
    }
}

/// Looks in this thread's namespace. A trial connection would use up the server's one `accept`.
fn is_listening() -> Result<bool> {
    const LISTEN: &str = "0A";
    let port = format!(":{PORT:04X}");
    let mut sockets = fs::read_to_string("/proc/thread-self/net/tcp")?;
    sockets += &fs::read_to_string("/proc/thread-self/net/tcp6").unwrap_or_default();
    Ok(sockets.lines().any(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        matches!(fields[..], [_, local, _, LISTEN, ..] if local.ends_with(&port))
    }))
}

impl fmt::Display for Perftest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ", self.verb.name(), Size(self.message))?;
        match self.metric {
            Metric::Bandwidth => write!(f, "mtu {}", self.mtu)?,
            Metric::MessageRate => f.write_str("rate")?,
            Metric::Latency => f.write_str("latency")?,
        }
        write!(f, " {}", self.datapath.name())
    }
}

impl Datapath {
    fn name(self) -> &'static str {
        match self {
            Self::Uring => "uring",
            Self::Mmsg => "mmsg",
        }
    }
}

impl Verb {
    fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Send => "send",
            Self::Read => "read",
        }
    }
}
