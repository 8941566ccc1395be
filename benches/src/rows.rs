//! What is measured, against which peers, and the targets.

use std::fmt;

use crate::perftest::{Datapath, Perftest, Verb};
use crate::probe::{Metric, Probe};
use crate::udp::{PingPong, Stream, Style};

const SMALL: usize = 64;
const MEDIUM: usize = 64 << 10;
const LARGE: usize = 1 << 20;

const DATAPATHS: [Datapath; 2] = [Datapath::Uring, Datapath::Mmsg];

pub struct Row {
    pub name: String,
    pub ours: Probe,
    pub peers: Vec<Peer>,
}

pub struct Peer {
    pub probe: Probe,
    pub target: Option<Target>,
}

/// A bound on our median over the peer's.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// The rows of one workload are neighbours, so that they run close in time to their peers.
pub fn all() -> Vec<Row> {
    let mut rows = Vec::new();
    for message in [LARGE, MEDIUM] {
        for mtu in [4096, 1024] {
            for verb in [Verb::Write, Verb::Send, Verb::Read] {
                rows.extend(DATAPATHS.map(|datapath| bandwidth(datapath, verb, message, mtu)));
            }
        }
    }
    rows.extend(DATAPATHS.map(message_rate));
    rows.extend(DATAPATHS.map(latency));
    rows
}

fn bandwidth(datapath: Datapath, verb: Verb, message: usize, mtu: usize) -> Row {
    let stream = |style, target| Peer {
        probe: Probe::UdpStream(Stream {
            style,
            message,
            mtu,
        }),
        target,
    };
    let is_headline = (datapath, verb, message, mtu) == (Datapath::Uring, Verb::Write, LARGE, 4096);
    let mut peers = vec![stream(
        Style::Limit,
        is_headline.then_some(Target::AtLeast(0.5)),
    )];
    // These two never touch a message buffer, so one size and verb tell all.
    if (verb, message) == (Verb::Write, LARGE) {
        peers.extend([
            stream(Style::NoCopy, None),
            stream(Style::PacketPerCall, None),
        ]);
    }
    Row::new(
        Perftest {
            datapath,
            verb,
            metric: Metric::Bandwidth,
            message,
            mtu,
        },
        peers,
    )
}

fn message_rate(datapath: Datapath) -> Row {
    let (message, mtu) = (SMALL, 4096);
    let peers = [Style::Limit, Style::PacketPerCall].map(|style| Peer {
        probe: Probe::UdpStream(Stream {
            style,
            message,
            mtu,
        }),
        target: None,
    });
    let ours = Perftest {
        datapath,
        verb: Verb::Write,
        metric: Metric::MessageRate,
        message,
        mtu,
    };
    Row::new(ours, peers.into())
}

fn latency(datapath: Datapath) -> Row {
    let (message, mtu) = (SMALL, 4096);
    let peer = Peer {
        probe: Probe::UdpPingPong(PingPong { message }),
        target: (datapath == Datapath::Uring).then_some(Target::AtMost(2.0)),
    };
    let ours = Perftest {
        datapath,
        verb: Verb::Send,
        metric: Metric::Latency,
        message,
        mtu,
    };
    Row::new(ours, vec![peer])
}

impl Row {
    fn new(ours: Perftest, peers: Vec<Peer>) -> Self {
        Self {
            name: ours.to_string(),
            ours: Probe::Perftest(ours),
            peers,
        }
    }

    pub fn probes(&self) -> impl Iterator<Item = Probe> {
        std::iter::once(self.ours).chain(self.peers.iter().map(|peer| peer.probe))
    }
}

impl Target {
    pub fn is_met_by(self, ratio: f64) -> bool {
        match self {
            Self::AtLeast(bound) => ratio >= bound,
            Self::AtMost(bound) => ratio <= bound,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(f, "≥ {bound:.2}"),
            Self::AtMost(bound) => write!(f, "≤ {bound:.2}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_has_peers_in_its_own_unit() {
        for row in all() {
            assert!(!row.peers.is_empty(), "{}", row.name);
            assert!(
                row.probes()
                    .all(|probe| probe.metric() == row.ours.metric()),
                "{}",
                row.name
            );
        }
    }

    #[test]
    fn a_full_name_selects_one_row() {
        let rows = all();
        for row in &rows {
            assert_eq!(
                rows.iter()
                    .filter(|other| other.name.contains(&row.name))
                    .count(),
                1
            );
        }
    }
}
