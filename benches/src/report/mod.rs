//! The results of a run. The JSON is this structure, and the table and the plot are drawn from it.

pub mod plot;
pub mod table;

use serde::{Deserialize, Serialize};

use crate::options::Options;
use crate::probe::Probe;
use crate::rounds::Results;
use crate::rows::{Row, Target};
use crate::sample::Metric;
use crate::statistics::Summary;
use crate::testbed::Place;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub rounds: u32,
    pub seconds: u32,
    pub sections: Vec<Section>,
}

#[derive(Serialize, Deserialize)]
pub struct Section {
    pub place: Place,
    pub setup: String,
    pub rows: Vec<Outcome>,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub name: String,
    pub metric: Metric,
    pub unit: String,
    pub plotted_at: Option<usize>,
    /// `None`, here and for a peer, if the measurement failed.
    pub ours: Option<Figure>,
    pub verdict: Option<Verdict>,
    pub peers: Vec<Comparison>,
}

#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub name: String,
    pub figure: Option<Figure>,
    /// Our median over the peer's.
    pub ratio: Option<f64>,
    pub verdict: Option<Verdict>,
}

#[derive(Serialize, Deserialize)]
pub struct Figure {
    #[serde(flatten)]
    pub summary: Summary,
    pub samples: Vec<f64>,
    /// The median, for bandwidth only.
    pub cpu_seconds_per_gib: Option<f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Verdict {
    pub target: Target,
    pub met: Option<bool>,
}

impl Report {
    pub fn new(options: &Options) -> Self {
        Self {
            rounds: options.rounds,
            seconds: options.seconds,
            sections: Vec::new(),
        }
    }

    pub fn is_complete(&self) -> bool {
        let mut rows = self.sections.iter().flat_map(|section| &section.rows);
        rows.all(|row| row.ours.is_some() && row.peers.iter().all(|peer| peer.figure.is_some()))
    }
}

impl Section {
    pub fn new(place: Place, setup: String, rows: &[Row], results: &Results) -> Self {
        let rows = rows.iter().map(|row| Outcome::new(row, results)).collect();
        Self { place, setup, rows }
    }
}

impl Outcome {
    fn new(row: &Row, results: &Results) -> Self {
        let ours = Figure::new(&row.ours, row.metric, results);
        let our_median = ours.as_ref().map(|ours| ours.summary.median);
        let peers = row.peers.iter().map(|peer| {
            let figure = Figure::new(&peer.probe, row.metric, results);
            let ratio = our_median
                .zip(figure.as_ref())
                .map(|(ours, theirs)| ours / theirs.summary.median);
            Comparison {
                name: peer.name.to_owned(),
                figure,
                ratio,
                verdict: peer.target.map(|target| Verdict::new(target, ratio)),
            }
        });
        Self {
            name: row.name.clone(),
            metric: row.metric,
            unit: row.metric.unit().to_owned(),
            plotted_at: row.plotted_at,
            ours,
            verdict: row.target.map(|target| Verdict::new(target, our_median)),
            peers: peers.collect(),
        }
    }
}

impl Figure {
    fn new(probe: &Probe, metric: Metric, results: &Results) -> Option<Self> {
        let samples = results.values(probe, metric);
        let cpu = Summary::of(&results.values(probe, Metric::CpuPerGib));
        Some(Self {
            summary: Summary::of(&samples)?,
            samples,
            cpu_seconds_per_gib: cpu
                .filter(|_| metric == Metric::Bandwidth)
                .map(|cpu| cpu.median),
        })
    }
}

impl Verdict {
    fn new(target: Target, value: Option<f64>) -> Self {
        Self {
            target,
            met: value.map(|value| target.is_met_by(value)),
        }
    }
}
