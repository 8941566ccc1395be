//! The kinds of measurement.

use anyhow::Result;

use crate::control_cost::ControlCost;
use crate::loss;
use crate::perftest::Perftest;
use crate::sample::Sample;
use crate::tcp::Tcp;
use crate::testbed::Testbed;
use crate::ucx::Ucx;
use crate::udp::{PingPong, Stream};
use crate::verbs_load::VerbsLoad;

/// One measurement. Rows of one place that name equal probes share their samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    pub work: Work,
    pub link: Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    Perftest(Perftest),
    VerbsLoad(VerbsLoad),
    ControlCost(ControlCost),
    UdpStream(Stream),
    UdpPingPong(PingPong),
    Tcp(Tcp),
    Ucx(Ucx),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    Plain,
    /// Drops 1% of the datagrams each way.
    Lossy,
    /// Sockets get no more than Linux's default `rmem_max`.
    SmallBuffers,
}

const DEFAULT_RMEM_MAX: usize = 212_992;

impl Probe {
    pub fn measure(&self, testbed: &Testbed) -> Result<Sample> {
        match self.link {
            Link::Plain => self.work.measure(testbed),
            Link::Lossy => loss::during(testbed.network, || self.work.measure(testbed)),
            Link::SmallBuffers => self.work.measure(&Testbed {
                socket_buffer: DEFAULT_RMEM_MAX,
                ..*testbed
            }),
        }
    }
}

impl From<Work> for Probe {
    fn from(work: Work) -> Self {
        work.over(Link::Plain)
    }
}

impl From<Perftest> for Probe {
    fn from(perftest: Perftest) -> Self {
        Work::Perftest(perftest).into()
    }
}

impl Work {
    pub fn over(self, link: Link) -> Probe {
        Probe { work: self, link }
    }

    fn measure(&self, testbed: &Testbed) -> Result<Sample> {
        match self {
            Self::Perftest(perftest) => perftest.measure(testbed),
            Self::VerbsLoad(load) => load.measure(testbed),
            Self::ControlCost(cost) => cost.measure(testbed),
            Self::UdpStream(stream) => stream.measure(testbed),
            Self::UdpPingPong(ping_pong) => ping_pong.measure(testbed),
            Self::Tcp(tcp) => tcp.measure(testbed),
            Self::Ucx(ucx) => ucx.measure(testbed),
        }
    }
}
