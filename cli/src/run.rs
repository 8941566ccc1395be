//! `rxe-rs run`.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use rxe_rs_os::log::tell_user;
use rxe_rs_os::private_directories;
use rxe_rs_provider::LogLevel;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use tempfile::NamedTempFile;

use crate::options::Options;
use crate::output::Failure;
use crate::traffic::{self, Milestones};
use crate::{environment, preload};

/// For a program that succeeded, but had findings.
const FINDINGS: u8 = 3;
/// For a program that succeeded, but sent no packet.
const NO_TRAFFIC: u8 = 4;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Fail if the command succeeds and sends no RDMA packet [env: RXE_RS_REQUIRE_TRAFFIC=1]
    #[arg(long)]
    require_traffic: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    program: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let requires_traffic = traffic::is_required(arguments.require_traffic)?;
    let (settings, variables) = environment::prepare(&arguments.options)?;
    let program = &arguments.program;
    if settings.log != LogLevel::Off
        && let Some(loss) = preload::loss(program)
    {
        tell_user(loss);
    }
    let mut command = Command::new(&program[0]);
    command.args(&program[1..]).envs(variables);
    if !settings.strict && !requires_traffic {
        // The program takes over this process, so its exit status and signals are ours.
        let error = command.exec();
        return Err(cannot_start(&command, error).into());
    }

    let directory = private_directories().next();
    let directory = directory.context("no directory can be written: set TMPDIR")?;
    // Any process of the command may have a finding, and a script may ignore that one's status.
    let findings = NamedTempFile::new_in(&directory)?;
    if settings.strict {
        command.env("RXE_RS_FINDINGS", findings.path());
    }
    let milestones = requires_traffic
        .then(|| Milestones::collect_from(&mut command, &directory))
        .transpose()?;
    let mut code = supervise(&mut command)?;

    if let Some(milestones) = milestones.filter(|_| code == 0)
        && let Some(why) = milestones.shortfall()?
    {
        tell_user(format_args!("--require-traffic: {why}"));
        code = NO_TRAFFIC;
    }
    match findings.as_file().metadata()?.len() {
        0 => Ok(code.into()),
        count => Err(Failure(
            format!("strict: findings: {count}"),
            if code == 0 { FINDINGS } else { code },
        )
        .into()),
    }
}

/// Passes signals on until the command ends, and returns its status as a shell would.
fn supervise(command: &mut Command) -> Result<u8> {
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let mut child = command
        .spawn()
        .map_err(|error| cannot_start(command, error))?;
    loop {
        if let Some(status) = child.try_wait()? {
            let killed = status.signal().map(|signal| 128 + signal);
            return Ok(status.code().or(killed).unwrap_or(1) as u8);
        }
        // A terminal sends the other two to the program itself.
        let passed = signals
            .wait()
            .filter(|signal| ![SIGCHLD, SIGINT, SIGQUIT].contains(signal));
        for signal in passed.filter_map(Signal::from_named_raw) {
            kill_process(Pid::from_child(&child), signal)?;
        }
    }
}

fn cannot_start(command: &Command, error: io::Error) -> Failure {
    // A shell's statuses.
    let status = match error.kind() {
        io::ErrorKind::NotFound => 127,
        _ => 126,
    };
    let program = command.get_program();
    Failure(format!("cannot run {program:?}: {error}"), status)
}
