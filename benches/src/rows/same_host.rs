//! Two processes, or two threads, in one namespace.

use super::Target::{AtLeast, AtMost};
use super::stress::{device_memory, small_writes};
use super::{LARGE, PLOTTED_SIZES, Row, SMALL};
use crate::perftest::{Perftest, Verb};
use crate::probe::Work;
use crate::sample::Metric;
use crate::tcp::Tcp;
use crate::testbed::Place::SameHost;
use crate::ucx::Ucx;
use crate::udp::PingPong;
use crate::verbs_load::Writers;

const UCX: &str = "UCX shared memory";

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::from(PLOTTED_SIZES.map(bandwidth));
    rows.extend([latency(), threads(), device_memory(SameHost)]);
    rows
}

fn bandwidth(message: usize) -> Row {
    let target = (message == LARGE).then_some(AtLeast(2.5));
    Row::bandwidth(SameHost, Perftest::stream(Verb::Write, message, 4096))
        .against(UCX, Work::Ucx(Ucx::Stream { message }), None)
        .against("loopback TCP", Work::Tcp(Tcp { message }), target)
        .plotted_at(message)
}

fn latency() -> Row {
    let message = SMALL;
    Row::new(
        SameHost,
        "send 64B latency",
        Metric::Latency,
        Perftest::ping_pong(message),
    )
    .against(
        "UDP ping-pong",
        Work::UdpPingPong(PingPong { message }),
        AtMost(0.25),
    )
    .against(UCX, Work::Ucx(Ucx::PingPong { message }), None)
}

fn threads() -> Row {
    let [two, one] = [2, 1].map(|count| small_writes(Writers::Threads(count), 0));
    Row::new(SameHost, "2 threads", Metric::MessageRate, two).against(
        "one thread",
        one,
        AtLeast(1.5),
    )
}
