//! Reading the report of `ibv_devinfo -v`.

use std::net::{IpAddr, Ipv6Addr};

use crate::process::Output;

/// The value of the first field with this name.
#[track_caller]
pub fn field<'a>(report: &'a Output, name: &str) -> &'a str {
    let mut fields = report
        .stdout
        .lines()
        .filter_map(|line| line.split_once(':'));
    match fields.find(|(key, _)| key.trim() == name) {
        Some((_, value)) => value.trim(),
        None => panic!("there is no {name}\n{report}"),
    }
}

/// The index and address of each RoCE v2 GID.
pub fn gids(report: &Output) -> Vec<(usize, IpAddr)> {
    let parse = |line: &str| {
        let (index, rest) = line.trim().strip_prefix("GID[")?.split_once("]:")?;
        let gid: Ipv6Addr = rest.trim().strip_suffix(", RoCE v2")?.parse().ok()?;
        Some((index.trim().parse().ok()?, gid.to_canonical()))
    };
    report.stdout.lines().filter_map(parse).collect()
}
