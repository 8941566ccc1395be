//! `rxe-rs run`.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use crate::options::Options;
use crate::{Failure, environment};

/// For a program that succeeded, but had findings.
const FINDINGS: u8 = 3;

pub fn run(options: &Options, program: &[OsString]) -> Result<ExitCode> {
    let (settings, variables) = environment::prepare(options)?;
    let mut command = Command::new(&program[0]);
    command.args(&program[1..]).envs(variables);
    let cannot_start = |error: io::Error| {
        // A shell's statuses.
        let status = if error.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        };
        Failure(format!("cannot run {:?}: {error}", program[0]), status)
    };
    if !settings.strict {
        // The program takes over this process, so its exit status and signals are ours.
        return Err(cannot_start(command.exec()).into());
    }

    // Any process of the command may have a finding, and a script may ignore that one's status.
    let directory = rxe_rs_provider::internal::private_directories().next();
    let findings = tempfile::NamedTempFile::new_in(
        directory.context("no directory can be written: set TMPDIR")?,
    )?;
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let mut child = command
        .env("RXE_RS_FINDINGS", findings.path())
        .spawn()
        .map_err(cannot_start)?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        // A terminal sends the other two to the program itself.
        let passed = signals
            .wait()
            .filter(|signal| ![SIGCHLD, SIGINT, SIGQUIT].contains(signal));
        for signal in passed.filter_map(Signal::from_named_raw) {
            kill_process(Pid::from_child(&child), signal)?;
        }
    };
    let code = status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8;
    match findings.as_file().metadata()?.len() {
        0 => Ok(code.into()),
        count => Err(Failure(
            format!("strict: findings: {count}"),
            if code == 0 { FINDINGS } else { code },
        )
        .into()),
    }
}
