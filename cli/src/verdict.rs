//! The status of a command that `--strict` or `--require-traffic` judges.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use rxe_rs_os::log::{host_of_finding, tell_user};
use rxe_rs_os::private_directories;
use rxe_rs_settings::cluster::Host;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::output::Failure;
use crate::supervisor::supervise;
use crate::traffic::Milestones;

/// For a program that succeeded, but had findings.
const FINDINGS: u8 = 3;
/// For a program that succeeded, but sent no packet.
const NO_TRAFFIC: u8 = 4;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Demands {
    pub is_strict: bool,
    pub requires_traffic: bool,
}

pub fn judge(command: &mut Command, demands: Demands, hosts: &[Host]) -> Result<ExitCode> {
    let directory = private_directories().next();
    let directory = directory.context("no directory can be written: set TMPDIR")?;
    // Any process of the command may have a finding, and a script may ignore that one's status.
    let findings = NamedTempFile::new_in(&directory)?;
    if demands.is_strict {
        command.env("RXE_RS_FINDINGS", findings.path());
    }
    let milestones = (demands.requires_traffic)
        .then(|| Milestones::collect_from(command, &directory))
        .transpose()?;
    let mut code = supervise(command)?;

    if let Some(milestones) = milestones.filter(|_| code == 0)
        && let Some(why) = milestones.shortfall()?
    {
        tell_user(format_args!("--require-traffic: {why}"));
        code = NO_TRAFFIC;
    }
    let mut marks = Vec::new();
    findings.as_file().read_to_end(&mut marks)?;
    if marks.is_empty() {
        return Ok(code.into());
    }
    let text = format!(
        "strict: findings: {}{}",
        marks.len(),
        by_host(&marks, hosts)
    );
    Err(Failure(text, if code == 0 { FINDINGS } else { code }).into())
}

fn by_host(marks: &[u8], hosts: &[Host]) -> String {
    let mut counts = BTreeMap::<usize, usize>::new();
    for place in marks.iter().filter_map(|&mark| host_of_finding(mark)) {
        *counts.entry(place).or_default() += 1;
    }
    let part = |(place, count)| Some(format!(", {count} on {}", hosts.get::<usize>(place)?.name));
    counts.into_iter().filter_map(part).collect()
}
