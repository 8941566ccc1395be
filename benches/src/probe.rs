//! The kinds of measurement, and what they run on.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;

use crate::network::Network;
use crate::perftest::Perftest;
use crate::udp::{PingPong, Stream};

/// What every measurement of a run has in common.
pub struct Testbed {
    pub network: Network,
    pub rxe_rs: PathBuf,
    pub socket_buffer: usize,
}

/// One measurement of about a second. Rows that name equal probes share their samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Probe {
    Perftest(Perftest),
    UdpStream(Stream),
    UdpPingPong(PingPong),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    /// Payload only, in MiB/s.
    Bandwidth,
    /// Millions of messages a second.
    MessageRate,
    /// The median half round trip, in microseconds.
    Latency,
}

impl Probe {
    pub fn measure(&self, testbed: &Testbed) -> Result<f64> {
        match self {
            Self::Perftest(perftest) => perftest.measure(testbed),
            Self::UdpStream(stream) => stream.measure(testbed),
            Self::UdpPingPong(ping_pong) => ping_pong.measure(testbed),
        }
    }

    pub fn metric(&self) -> Metric {
        match self {
            Self::Perftest(perftest) => perftest.metric,
            Self::UdpStream(stream) => stream.metric(),
            Self::UdpPingPong(_) => Metric::Latency,
        }
    }

    /// Who is measured, leaving out the workload.
    pub fn contender(&self) -> &'static str {
        match self {
            Self::Perftest(_) => "rxe-rs",
            Self::UdpStream(stream) => stream.style.name(),
            Self::UdpPingPong(_) => "UDP ping-pong",
        }
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.contender())?;
        match self {
            Self::Perftest(perftest) => write!(f, "{perftest}"),
            Self::UdpStream(stream) => write!(f, "{} mtu {}", Size(stream.message), stream.mtu),
            Self::UdpPingPong(ping_pong) => write!(f, "{}", Size(ping_pong.message)),
        }
    }
}

impl Metric {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth => "MiB/s",
            Self::MessageRate => "Mmsg/s",
            Self::Latency => "µs",
        }
    }

    pub fn format(self, value: f64) -> String {
        match self {
            Self::Bandwidth => format!("{value:.0}"),
            Self::MessageRate => format!("{value:.3}"),
            Self::Latency => format!("{value:.2}"),
        }
    }
}

/// Shows a byte count in the largest unit that divides it.
pub struct Size(pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.trailing_zeros() {
            20.. => write!(f, "{}MiB", self.0 >> 20),
            10.. => write!(f, "{}KiB", self.0 >> 10),
            _ => write!(f, "{}B", self.0),
        }
    }
}
