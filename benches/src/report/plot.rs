//! Bandwidth by message size, as SVG, with a panel for each place.

use anyhow::{Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;

use super::{Figure, Report, Section};
use crate::sample::Size;
use crate::statistics::Summary;

const PANEL: (u32, u32) = (480, 380);
/// From Okabe and Ito's palette, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 3] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
];

struct Curve<'a> {
    name: &'a str,
    /// By the message size's power of two.
    points: Vec<(u32, Summary)>,
}

pub fn render(report: &Report) -> Result<String> {
    let panels: Vec<_> = (report.sections.iter())
        .map(|section| (section.place.title(), curves(section)))
        .filter(|(_, curves)| !curves.is_empty())
        .collect();
    ensure!(
        !panels.is_empty(),
        "nothing to plot: that takes a write row at MTU 4096"
    );
    let mut svg = String::new();
    {
        let size = (PANEL.0 * panels.len() as u32, PANEL.1);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (area, (title, curves)) in page.split_evenly((1, panels.len())).iter().zip(&panels) {
            draw_panel(area, title, curves)?;
        }
        page.present()?;
    }
    Ok(svg)
}

/// Ours, and those of the peers that every plotted row has.
fn curves(section: &Section) -> Vec<Curve<'_>> {
    let rows: Vec<_> = (section.rows.iter())
        .filter_map(|row| Some((row.plotted_at?.ilog2(), row)))
        .collect();
    let point = |size, figure: &Option<Figure>| Some((size, figure.as_ref()?.summary));
    let ours = rows
        .iter()
        .filter_map(|&(size, row)| point(size, &row.ours));
    let mut curves = vec![Curve {
        name: "rxe-rs RC write",
        points: ours.collect(),
    }];
    for peer in rows.first().iter().flat_map(|(_, row)| &row.peers) {
        let points = rows.iter().map(|&(size, row)| {
            let same = row.peers.iter().find(|other| other.name == peer.name)?;
            point(size, &same.figure)
        });
        let points: Option<_> = points.collect();
        curves.extend(points.map(|points| Curve {
            name: &peer.name,
            points,
        }));
    }
    curves.retain(|curve| !curve.points.is_empty());
    curves
}

fn draw_panel(area: &DrawingArea<SVGBackend, Shift>, title: &str, curves: &[Curve]) -> Result<()> {
    let points = || curves.iter().flat_map(|curve| &curve.points);
    let top = points().map(|(_, summary)| summary.max).fold(0.0, f64::max);
    let mut sizes: Vec<_> = points().map(|&(size, _)| size).collect();
    sizes.sort_unstable();
    sizes.dedup();
    let x_axis = (sizes[0] - 1..sizes[sizes.len() - 1] + 1).with_key_points(sizes);

    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 20))
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(64)
        .build_cartesian_2d(x_axis, 0.0..top * 1.05)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(("sans-serif", 15))
        .x_desc("message size")
        .y_desc("MiB/s: median and range")
        .x_label_formatter(&|&power| Size(1 << power).to_string())
        .y_label_formatter(&|rate| format!("{rate:.0}"))
        .draw()?;

    for (curve, colour) in curves.iter().zip(COLOURS.into_iter().cycle()) {
        let line = colour.stroke_width(2);
        let medians = curve.points.iter().map(|&(x, summary)| (x, summary.median));
        chart
            .draw_series(LineSeries::new(medians, line.filled()).point_size(3))?
            .label(curve.name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], line));
        let ranges = curve.points.iter();
        chart.draw_series(
            ranges.map(|&(x, y)| PathElement::new([(x, y.min), (x, y.max)], colour)),
        )?;
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 15))
        .draw()?;
    Ok(())
}
