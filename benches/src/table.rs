//! The results as an aligned Markdown table, with one line for each row and peer.

use crate::probe::Metric;
use crate::rounds::Results;
use crate::rows::{Row, Target};
use crate::statistics::Summary;

const HEADINGS: [&str; 7] = [
    "row",
    "unit",
    "rxe-rs",
    "peer",
    "peer's figure",
    "ratio",
    "target",
];

type Line = [String; HEADINGS.len()];

pub fn render(rows: &[Row], results: &Results) -> String {
    let mut lines = vec![HEADINGS.map(String::from)];
    for row in rows {
        let metric = row.ours.metric();
        let ours = results.summary(&row.ours);
        let mut lead = [
            row.name.clone(),
            metric.unit().to_owned(),
            figure(metric, ours),
        ];
        for peer in &row.peers {
            let theirs = results.summary(&peer.probe);
            let ratio = ours
                .zip(theirs)
                .map(|(ours, theirs)| ours.median / theirs.median);
            // Only a row's first line repeats our side.
            let [name, unit, our_figure] = std::mem::take(&mut lead);
            lines.push([
                name,
                unit,
                our_figure,
                peer.probe.contender().to_owned(),
                figure(metric, theirs),
                ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default(),
                peer.target
                    .map(|target| verdict(target, ratio))
                    .unwrap_or_default(),
            ]);
        }
    }
    align(lines)
}

fn figure(metric: Metric, summary: Option<Summary>) -> String {
    let Some(Summary { median, min, max }) = summary else {
        return "failed".to_owned();
    };
    let [median, min, max] = [median, min, max].map(|value| metric.format(value));
    format!("{median} ({min}-{max})")
}

fn verdict(target: Target, ratio: Option<f64>) -> String {
    match ratio {
        Some(ratio) if target.is_met_by(ratio) => format!("{target} met"),
        Some(_) => format!("{target} MISSED"),
        None => target.to_string(),
    }
}

fn align(mut lines: Vec<Line>) -> String {
    let widths = std::array::from_fn(|column| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .fold(0, usize::max)
    });
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let mut table = String::new();
    for line in lines {
        for (cell, width) in line.iter().zip(widths) {
            table += &format!("| {cell:width$} ");
        }
        table += "|\n";
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cells from "rxe-rs" on, for a latency row whose peer took 5 µs.
    fn latency_cells(ours: &[f64]) -> Vec<String> {
        let mut rows = crate::rows::all();
        rows.retain(|row| row.name == "send 64B latency uring");
        rows[0].peers[0].target = Some(Target::AtMost(2.0));
        let mut results = Results::default();
        results.record(rows[0].peers[0].probe, 5.0);
        ours.iter()
            .for_each(|&value| results.record(rows[0].ours, value));
        let table = render(&rows, &results);
        let cells = table.lines().last().unwrap().split_terminator('|');
        cells.skip(3).map(|cell| cell.trim().to_owned()).collect()
    }

    #[test]
    fn the_ratio_of_medians_is_held_to_the_target() {
        assert_eq!(
            latency_cells(&[30.0, 8.0, 10.0]),
            [
                "10.00 (8.00-30.00)",
                "UDP ping-pong",
                "5.00 (5.00-5.00)",
                "2.00",
                "≤ 2.00 met"
            ]
        );
        assert_eq!(latency_cells(&[11.0])[3..], ["2.20", "≤ 2.00 MISSED"]);
    }

    #[test]
    fn a_missing_figure_gives_no_ratio_or_verdict() {
        assert_eq!(
            latency_cells(&[]),
            ["failed", "UDP ping-pong", "5.00 (5.00-5.00)", "", "≤ 2.00"]
        );
    }
}
