//! Takes the samples, alternating us with the peers so that noise falls on both.

use std::collections::{HashMap, HashSet};

use crate::probe::{Probe, Testbed};
use crate::rows::Row;
use crate::statistics::Summary;

#[derive(Default)]
pub struct Results {
    samples: HashMap<Probe, Vec<f64>>,
    failed: HashSet<Probe>,
}

/// Measures each probe once a round, and reports progress on standard error.
pub fn run(testbed: &Testbed, rows: &[Row], rounds: u32) -> Results {
    let mut seen = HashSet::new();
    let mut order: Vec<Probe> = rows
        .iter()
        .flat_map(Row::probes)
        .filter(|&probe| seen.insert(probe))
        .collect();
    let mut results = Results::default();
    for round in 1..=rounds {
        for &probe in &order {
            eprint!("[{round}/{rounds}] {probe}: ");
            match probe.measure(testbed) {
                Ok(value) => {
                    eprintln!("{} {}", probe.metric().format(value), probe.metric().unit());
                    results.record(probe, value);
                }
                Err(error) => {
                    eprintln!("{error:#}");
                    results.failed.insert(probe);
                }
            }
        }
        order.retain(|probe| !results.failed.contains(probe));
        // No probe always has the same predecessor, and a steady drift cancels out.
        order.reverse();
    }
    results
}

impl Results {
    pub fn record(&mut self, probe: Probe, value: f64) {
        self.samples.entry(probe).or_default().push(value);
    }

    /// `None` if any round failed: the surviving samples alone would flatter the probe.
    pub fn summary(&self, probe: &Probe) -> Option<Summary> {
        if self.failed.contains(probe) {
            return None;
        }
        Summary::of(self.samples.get(probe)?)
    }

    pub fn all_succeeded(&self) -> bool {
        self.failed.is_empty()
    }
}
