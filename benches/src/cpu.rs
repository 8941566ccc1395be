//! How busy the two measured CPUs are.
//!
//! This counts whole CPUs, not processes, so it includes softirqs, io_uring's workers and the
//! kernel rxe's work queue. It also includes whatever else the machine runs there.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// `USER_HZ`, the unit of `/proc/stat`.
const TICKS_PER_SECOND: f64 = 100.0;
/// Below this, whole ticks are too coarse.
const SHORTEST_SPAN: Duration = Duration::from_millis(100);

pub struct Meter {
    cpus: [usize; 2],
    started: Instant,
    unused_ticks: [u64; 2],
}

impl Meter {
    pub fn start(cpus: [usize; 2]) -> Result<Self> {
        let stat = fs::read_to_string("/proc/stat")?;
        Ok(Self {
            cpus,
            started: Instant::now(),
            unused_ticks: unused_ticks(&stat, cpus).context("/proc/stat lacks a measured CPU")?,
        })
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// The mean since the start, from 0 to 2.
    pub fn busy_cores(&self) -> Result<Option<f64>> {
        Ok(self.loads()?.map(|loads| loads.iter().sum()))
    }

    /// Each CPU's mean since the start, from 0 to 1.
    pub fn loads(&self) -> Result<Option<[f64; 2]>> {
        let now = Self::start(self.cpus)?;
        let span = now.started - self.started;
        let loads = [0, 1].map(|index| {
            let unused = now.unused_ticks[index].saturating_sub(self.unused_ticks[index]);
            (1.0 - unused as f64 / TICKS_PER_SECOND / span.as_secs_f64()).max(0.0)
        });
        Ok((span >= SHORTEST_SPAN).then_some(loads))
    }
}

/// Idle time is clocked where busy time is only sampled, so busy time is taken as the rest.
fn unused_ticks(stat: &str, cpus: [usize; 2]) -> Option<[u64; 2]> {
    let of_cpu = |cpu| {
        let label = format!("cpu{cpu} ");
        let line = stat.lines().find_map(|line| line.strip_prefix(&label))?;
        let ticks: Vec<u64> = line.split(' ').map_while(|n| n.parse().ok()).collect();
        let [_, _, _, idle, iowait, _, _, stolen] = *ticks.first_chunk()?;
        Some(idle + iowait + stolen)
    };
    Some([of_cpu(cpus[0])?, of_cpu(cpus[1])?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_cpus_count() {
        let stat = "cpu  9 9 9 9 9 9 9 9 0 0\n\
                    cpu10 7 7 7 100 20 7 7 3 0 0\n\
                    cpu1 7 7 7 4000 0 7 7 0 0 0\n\
                    cpu2 9 9 9 9 9 9 9 9 0 0\n";
        assert_eq!(unused_ticks(stat, [1, 10]), Some([4000, 123]));
        assert_eq!(unused_ticks(stat, [1, 3]), None);
    }
}
