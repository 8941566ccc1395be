//! Takes the samples, alternating us with the peers so that noise falls on both.

use std::collections::{HashMap, HashSet};

use crate::probe::Probe;
use crate::rows::Row;
use crate::sample::{Metric, Sample};
use crate::testbed::Testbed;

#[derive(Default)]
pub struct Results(HashMap<Probe, Vec<Sample>>);

/// Measures each probe once a round, and reports progress on standard error.
pub fn run(testbed: &Testbed, rows: &[Row], rounds: u32) -> Results {
    let mut seen = HashSet::new();
    let mut order: Vec<_> = rows
        .iter()
        .flat_map(Row::labelled_probes)
        .filter(|&(_, probe)| seen.insert(probe))
        .collect();
    let mut results = Results::default();
    for round in 1..=rounds {
        order.retain(|(label, probe)| {
            eprint!("[{round}/{rounds}] {label}: ");
            match probe.measure(testbed) {
                Ok(sample) => {
                    eprintln!("{sample}");
                    results.record(*probe, sample);
                    true
                }
                Err(error) => {
                    eprintln!("{error:#}");
                    // The surviving samples alone would flatter the probe.
                    results.0.remove(probe);
                    false
                }
            }
        });
        // No probe always has the same predecessor, and a steady drift cancels out.
        order.reverse();
    }
    results
}

impl Results {
    pub fn record(&mut self, probe: Probe, sample: Sample) {
        self.0.entry(probe).or_default().push(sample);
    }

    /// Empty if any round failed.
    pub fn values(&self, probe: &Probe, metric: Metric) -> Vec<f64> {
        let samples = self.0.get(probe).into_iter().flatten();
        samples.filter_map(|sample| sample.get(metric)).collect()
    }
}
