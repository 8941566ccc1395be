//! Two processes, or two threads, in one namespace.

use super::Target::{AtLeast, AtMost};
use super::stress::{device_memory, small_writes};
use super::tcp_latency::against_tcp;
use super::{LARGE, PLOTTED_SIZES, Row, SMALL};
use crate::control_cost::ControlCost::{Destroy, EmptyPoll, QueryGid, QueryPort, Resolve, Visit};
use crate::driver::Driver;
use crate::perftest::{Perftest, Verb};
use crate::probe::Work;
use crate::process_vm::ProcessVm;
use crate::sample::Metric;
use crate::tcp;
use crate::testbed::Place::SameHost;
use crate::ucx::Ucx;
use crate::udp::PingPong;
use crate::verbs_load::Writers;

const UCX: &str = "UCX shared memory";
const WRITEV: &str = "process_vm_writev loop";

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::from(large_messages());
    let shorter = PLOTTED_SIZES.into_iter().filter(|&size| size < LARGE);
    rows.extend(shorter.map(bandwidth));
    rows.extend([rate(), latency(), threads(), device_memory(SameHost)]);
    rows.extend(control_costs());
    rows.extend(quick_calls());
    rows
}

fn large_messages() -> [Row; 7] {
    let message = LARGE;
    let ours = |verb| Perftest::stream(verb, message, 4096);
    let [writev, readv] =
        [ProcessVm::Write { message }, ProcessVm::Read { message }].map(Work::ProcessVm);
    // An idle CPU does not read as 0, because the meter counts whole ticks and the whole machine.
    let idle_target = |verb: Verb| {
        let name = format!("{} 1MiB target's CPU", verb.name());
        Row::new(SameHost, &name, Metric::ServerLoad, ours(verb)).held_to(AtMost(0.05))
    };
    let shareable = |verb: Verb| {
        let name = format!("shareable {} 1MiB", verb.name());
        Row::new(
            SameHost,
            &name,
            Metric::Bandwidth,
            ours(verb).on_shareable_memory(),
        )
        .against("private memory", ours(verb), AtLeast(1.0))
    };
    [
        bandwidth(message).against(WRITEV, writev, AtLeast(0.9)),
        idle_target(Verb::Write),
        Row::bandwidth(SameHost, ours(Verb::Read)).against(
            "process_vm_readv loop",
            readv,
            AtLeast(0.9),
        ),
        idle_target(Verb::Read),
        shareable(Verb::Write),
        shareable(Verb::Read),
        Row::bandwidth(SameHost, ours(Verb::Send))
            .against(WRITEV, writev, None)
            .against(UCX, Work::Ucx(Ucx::Stream { message }), None),
    ]
}

fn bandwidth(message: usize) -> Row {
    let target = (message == LARGE).then_some(AtLeast(2.5));
    Row::bandwidth(SameHost, Perftest::stream(Verb::Write, message, 4096))
        .against(UCX, Work::Ucx(Ucx::Stream { message }), None)
        .against(
            "loopback TCP",
            Work::TcpStream(tcp::Stream { message }),
            target,
        )
        .plotted_at(message)
}

fn rate() -> Row {
    let (ours, peer) = (
        Perftest::stream(Verb::Send, SMALL, 4096),
        Ucx::Stream { message: SMALL },
    );
    Row::new(SameHost, "send 64B rate", Metric::MessageRate, ours).against(
        UCX,
        Work::Ucx(peer),
        AtLeast(0.5),
    )
}

fn latency() -> Row {
    let message = SMALL;
    let ours = Perftest::ping_pong(message);
    let row = Row::new(SameHost, "send 64B latency", Metric::Latency, ours)
        .against(
            "UDP ping-pong",
            Work::UdpPingPong(PingPong { message }),
            AtMost(0.25),
        )
        .against(UCX, Work::Ucx(Ucx::PingPong { message }), AtMost(2.0));
    against_tcp(row, ours)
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
    let cost = |cost| Work::ControlCost(Driver::URING, cost);
    let row = |name, many| Row::new(SameHost, name, Metric::CpuTime, cost(many));
    [
        row("a start and exit beside 200 processes", Visit(200))
            .held_to(AtMost(100_000.0))
            .against("beside 25", cost(Visit(25)), AtMost(8.0)),
        row("resolve one of 12000 ids", Resolve(12_000)).against(
            "of 1000",
            cost(Resolve(1000)),
            AtMost(2.0),
        ),
        row("destroy one of 60000 flushed QPs", Destroy(60_000)).against(
            "of 1000",
            cost(Destroy(1000)),
            AtMost(2.0),
        ),
    ]
}

/// Programs make these calls in loops.
fn quick_calls() -> [Row; 4] {
    let cost = |cost| Work::ControlCost(Driver::URING, cost);
    let row = |name, call| Row::new(SameHost, name, Metric::CpuTime, cost(call));
    [
        row("ibv_query_port", QueryPort).held_to(AtMost(2.0)),
        row("ibv_query_gid", QueryGid).held_to(AtMost(2.0)),
        row("empty poll", EmptyPoll(1)).held_to(AtMost(0.1)),
        row("empty poll with 127 idle peers", EmptyPoll(127)).against(
            "with one",
            cost(EmptyPoll(1)),
            AtMost(1.2),
        ),
    ]
}
