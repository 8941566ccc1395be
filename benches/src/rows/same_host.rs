//! Two processes, or two threads, in one namespace.

use super::Target::{AtLeast, AtMost};
use super::stress::{device_memory, small_writes};
use super::{LARGE, PLOTTED_SIZES, Row, SMALL};
use crate::control_cost::ControlCost::{Destroy, Resolve, Visit};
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
    rows.extend(control_costs());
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

/// A visit may cost each idle process the same, and a call should not cost more among many.
fn control_costs() -> [Row; 3] {
    let row = |name, many| Row::new(SameHost, name, Metric::CpuTime, Work::ControlCost(many));
    [
        row("a start and exit beside 200 processes", Visit(200))
            .held_to(AtMost(100_000.0))
            .against("beside 25", Work::ControlCost(Visit(25)), AtMost(8.0)),
        row("resolve one of 12000 ids", Resolve(12_000)).against(
            "of 1000",
            Work::ControlCost(Resolve(1000)),
            AtMost(2.0),
        ),
        row("destroy one of 60000 flushed QPs", Destroy(60_000)).against(
            "of 1000",
            Work::ControlCost(Destroy(1000)),
            AtMost(2.0),
        ),
    ]
}
