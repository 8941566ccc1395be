//! Reading perftest's report.

use crate::process::Output;

/// The message size of each row of results.
pub fn reported_sizes(output: &Output) -> Vec<u32> {
    let table = output
        .stdout
        .lines()
        .skip_while(|line| !line.contains("#bytes"));
    let first_columns = table.filter_map(|row| row.split_whitespace().next());
    first_columns.filter_map(|size| size.parse().ok()).collect()
}
