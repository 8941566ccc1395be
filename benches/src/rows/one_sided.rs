//! The latency of writes, reads and atomics, in which the target's program takes no part.

use super::Target::{self, AtMost};
use super::tcp_latency::against_tcp;
use super::{Row, SMALL};
use crate::perftest::{Perftest, Verb};
use crate::probe::Work;
use crate::process_vm::ProcessVm;
use crate::sample::{Metric, Size};
use crate::testbed::Place::{self, SameHost, Wire};
use crate::udp::OneSided;

const ATOMIC: usize = 8;

pub fn on_the_wire() -> [Row; 4] {
    let row = |verb, peer| {
        let peer = Work::UdpOneSided(peer);
        latency(Wire, verb, "UDP, sleeping receivers", peer, AtMost(1.3))
    };
    [
        row(Verb::Write, OneSided::Write { message: SMALL }),
        tail(Wire),
        row(Verb::Read, OneSided::Read { message: SMALL }),
        row(Verb::Atomic, OneSided::Atomic),
    ]
}

/// One system call does a whole read or atomic, so their round trips meet the peer's half trip.
pub fn on_the_same_host() -> [Row; 6] {
    let peer = Work::ProcessVm(ProcessVm::PingPong { message: SMALL });
    let row = |verb, target| latency(SameHost, verb, "process_vm_writev ping-pong", peer, target);
    [
        against_send(row(Verb::Write, AtMost(2.0))),
        tail(SameHost),
        against_send(row(Verb::Read, AtMost(2.0))),
        row(Verb::Atomic, AtMost(4.0)),
        shareable(Verb::Write),
        shareable(Verb::Read),
    ]
}

/// A send's figure is half of its round trip, so a ratio of 3 to it is 1.5 round trips.
fn against_send(row: Row) -> Row {
    row.against("our send", one_at_a_time(Verb::Send), AtMost(3.0))
}

fn shareable(verb: Verb) -> Row {
    let private = one_at_a_time(verb);
    let name = format!("shareable {} {} latency", verb.name(), Size(SMALL));
    let shared = private.on_shareable_memory();
    let row = Row::new(SameHost, &name, Metric::Latency, shared);
    against_send(row).against("private memory", private, AtMost(1.0))
}

fn one_at_a_time(verb: Verb) -> Perftest {
    let message = if verb == Verb::Atomic { ATOMIC } else { SMALL };
    Perftest {
        verb,
        ..Perftest::ping_pong(message)
    }
}

fn latency(place: Place, verb: Verb, peer_name: &'static str, peer: Work, target: Target) -> Row {
    let ours = one_at_a_time(verb);
    let name = format!("{} {} latency", verb.name(), Size(ours.message));
    let row = Row::new(place, &name, Metric::Latency, ours);
    against_tcp(row.against(peer_name, peer, target), ours)
}

fn tail(place: Place) -> Row {
    let ours = one_at_a_time(Verb::Write);
    Row::new(place, "write 64B 99.9th percentile", Metric::Tail, ours).held_to(AtMost(10.0))
}
