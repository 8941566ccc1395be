//! Both drivers on one interface, under the same perftest command.

use super::Target::{self, AtLeast, AtMost};
use super::{LARGE, Row, SMALL};
use crate::driver::Driver;
use crate::perftest::{Perftest, Verb};
use crate::sample::Metric;
use crate::testbed::Place::Kernel;

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (mtu, target) in [(4096, AtLeast(1.3)), (1024, AtLeast(2.5))] {
        for verb in [Verb::Write, Verb::Read] {
            let ours = Perftest::stream(verb, LARGE, mtu);
            rows.push(against_the_kernel(
                Row::bandwidth(Kernel, ours),
                ours,
                target,
            ));
        }
    }
    let (rate, latency) = (
        Perftest::stream(Verb::Write, SMALL, 4096),
        Perftest::ping_pong(SMALL),
    );
    for (name, metric, ours, target) in [
        ("write 64B rate", Metric::MessageRate, rate, AtLeast(3.0)),
        ("send 64B latency", Metric::Latency, latency, AtMost(1.0)),
    ] {
        rows.push(against_the_kernel(
            Row::new(Kernel, name, metric, ours),
            ours,
            target,
        ));
    }
    rows
}

fn against_the_kernel(row: Row, ours: Perftest, target: Target) -> Row {
    row.against("the kernel's rxe", ours.on(Driver::Kernel), target)
}
