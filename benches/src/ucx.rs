//! UCX's shared-memory transports, by `ucx_perftest`'s two-sided tests.

use std::process::Command;

use anyhow::{Context, Result};

use crate::processes::{self, PORT};
use crate::sample::{MIB, Sample};
use crate::testbed::Testbed;

/// Above this, UCX may let the kernel copy between the processes.
const LARGEST_EAGER: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ucx {
    Stream { message: usize },
    PingPong { message: usize },
}

impl Ucx {
    pub fn measure(&self, testbed: &Testbed) -> Result<Sample> {
        match *self {
            Self::PingPong { message } => {
                let (latency, _) = run(testbed, "sm", "tag_lat", message, "50.0_percentile_lat")?;
                Ok(Sample::of_latency(latency))
            }
            Self::Stream { message } => {
                let stream = |transports| run(testbed, transports, "tag_bw", message, "overall_bw");
                let mut best = stream("sm")?;
                // Whether the kernel's one copy beats two of UCX's own depends on the machine.
                if message > LARGEST_EAGER {
                    best = std::cmp::max_by(best, stream("posix")?, |a, b| a.0.total_cmp(&b.0));
                }
                let (mib_per_second, busy_cores) = best;
                Ok(Sample::of_stream(mib_per_second * MIB, message, busy_cores))
            }
        }
    }
}

/// Returns the figure under `heading`, and the busy cores.
fn run(
    testbed: &Testbed,
    transports: &str,
    test: &str,
    message: usize,
    heading: &str,
) -> Result<(f64, Option<f64>)> {
    // It has no timed mode. This is about a second's worth.
    let iterations = ((4 << 30) / message).min(1_000_000) * testbed.seconds as usize;
    let command = |arguments: &str| {
        let mut command = Command::new("stdbuf");
        command
            .args(format!("-oL ucx_perftest -p {PORT} {arguments}").split_whitespace())
            .env("UCX_TLS", transports);
        command
    };
    let client = command(&format!(
        "{} -t {test} -s {message} -n {iterations} -w {} -f -v",
        testbed.network.server.address,
        iterations / 20,
    ));
    let finished = processes::run(testbed, &[command("")], &[client], "iterations,")?;
    let text = finished.clients.concat();
    let figure = column(&text, heading)
        .with_context(|| format!("there is no {heading}; the client printed:\n{text}"))?;
    Ok((figure, finished.busy_cores))
}

fn column(text: &str, heading: &str) -> Option<f64> {
    let mut lines = text.lines();
    let index = lines.find_map(|line| line.split(',').position(|cell| cell == heading))?;
    lines
        .find_map(|line| line.split(',').nth(index)?.parse().ok())
        .filter(|figure: &f64| figure.is_normal())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CSV: &str = "\
iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr
UCX WARN something
5000,96.649,239.282,234.901,4179.17,4257.11,4179,4257
";

    #[test]
    fn a_column_is_found_by_its_heading() {
        assert_eq!(column(CSV, "overall_bw"), Some(4257.11));
        assert_eq!(column(CSV, "50.0_percentile_lat"), Some(96.649));
    }

    #[test]
    fn a_missing_or_empty_figure_is_none() {
        assert_eq!(column(CSV, "overall"), None);
        assert_eq!(column(&CSV.replace("4257.11", "0.00"), "overall_bw"), None);
    }
}
