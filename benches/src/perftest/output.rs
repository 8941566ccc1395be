//! Reads figures from what perftest prints.

use anyhow::{Context, Result, bail, ensure};

use crate::sample::Metric;

/// The figure in the first line of the results.
pub fn figure(text: &str, metric: Metric) -> Result<f64> {
    let headings: &[&str] = match metric {
        // Older releases write MB for 2^20 bytes.
        Metric::Bandwidth => &["average[MiB/sec]", "average[MB/sec]"],
        Metric::MessageRate => &["MsgRate[Mpps]"],
        Metric::Latency => &["t_typical[usec]"],
        _ => bail!("perftest does not measure {metric:?}"),
    };
    column(text, headings)
}

/// The 99.9th percentile, in microseconds.
pub fn tail_latency(text: &str) -> Result<f64> {
    // Only the word before it tells this heading from the 99th percentile's.
    let text = text.replace("99.9% percentile", "99.9%");
    column(&text, &["99.9%[usec]"])
}

/// How many messages completed.
pub fn iterations(text: &str) -> Result<f64> {
    column(text, &["#iterations"])
}

fn column(text: &str, headings: &[&str]) -> Result<f64> {
    let mut lines = text.lines();
    let header = lines
        .find(|line| line.contains("#bytes"))
        .context("there are no results")?;
    // A heading may hold spaces, but exactly one of its words has a `#` or a unit.
    let column = header
        .split_whitespace()
        .filter(|word| word.contains(['#', '[']))
        .position(|word| headings.contains(&word))
        .with_context(|| format!("there is no {} column", headings[0]))?;
    // Warnings can come between the header and the numbers.
    let numbers = lines.find_map(numbers).context("there are no results")?;
    let value = *numbers.get(column).context("the results are cut short")?;
    // perftest prints 0 or inf, and succeeds, when it cannot calibrate its clock.
    ensure!(value.is_finite() && value > 0.0, "the figure is {value}");
    Ok(value)
}

/// The path MTU that the test ran with.
pub fn mtu(text: &str) -> Result<usize> {
    text.lines()
        .find_map(|line| {
            let value = line
                .trim()
                .strip_prefix("Mtu")?
                .trim_start_matches([' ', ':']);
            value.strip_suffix("[B]")?.parse().ok()
        })
        .context("there is no MTU")
}

fn numbers(line: &str) -> Option<Vec<f64>> {
    let numbers: Option<Vec<f64>> = line
        .split_whitespace()
        .map(|word| word.parse().ok())
        .collect();
    numbers.filter(|numbers| !numbers.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BANDWIDTH: &str = "
                    RDMA_Write BW Test
 TX depth        : 128
 Mtu             : 4096[B]
 Link type       : Ethernet
---------------------------------------------------------------------------------------
 #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]
 65536      19753            0.00               1234.56\t\t   0.019753
---------------------------------------------------------------------------------------
";

    const LATENCY: &str = "
 #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    \
t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec]
 64      50000          6.10           412.77       7.25     \t       7.90        \t3.02   \t\t\
14.80   \t\t55.31
";

    #[test]
    fn bandwidth_is_the_average_in_mebibytes_under_either_name() {
        for text in [BANDWIDTH, &BANDWIDTH.replace("MB/", "MiB/")] {
            assert_eq!(figure(text, Metric::Bandwidth).unwrap(), 1234.56);
        }
    }

    #[test]
    fn gigabits_are_not_taken_for_mebibytes() {
        assert!(figure(&BANDWIDTH.replace("MB/", "Gb/"), Metric::Bandwidth).is_err());
    }

    #[test]
    fn message_rate_is_in_millions() {
        assert_eq!(figure(BANDWIDTH, Metric::MessageRate).unwrap(), 0.019753);
    }

    #[test]
    fn latency_is_the_median() {
        assert_eq!(figure(LATENCY, Metric::Latency).unwrap(), 7.25);
    }

    #[test]
    fn the_tail_is_the_last_percentile() {
        assert_eq!(tail_latency(LATENCY).unwrap(), 55.31);
    }

    #[test]
    fn a_warning_under_the_header_is_skipped() {
        let text = BANDWIDTH.replace("[Mpps]\n", "[Mpps]\nConflicting CPU frequency values\n\n");
        assert_eq!(figure(&text, Metric::Bandwidth).unwrap(), 1234.56);
    }

    #[test]
    fn truncated_output_is_an_error() {
        for end in ["#bytes", "65536", "1234.56"] {
            let (text, _) = BANDWIDTH.split_once(end).unwrap();
            assert!(figure(text, Metric::Bandwidth).is_err(), "{end}");
        }
    }

    #[test]
    fn a_figure_from_an_uncalibrated_clock_is_an_error() {
        for value in ["0.00", "inf", "-nan"] {
            assert!(
                figure(&LATENCY.replace("7.25", value), Metric::Latency).is_err(),
                "{value}"
            );
        }
    }

    #[test]
    fn mtu_comes_from_the_preamble() {
        assert_eq!(mtu(BANDWIDTH).unwrap(), 4096);
        assert!(mtu(LATENCY).is_err());
    }
}
