//! `rxe-rs run`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Result;
use rxe_rs_os::log::tell_user;
use rxe_rs_provider::LogLevel;

use crate::options::Options;
use crate::supervisor::cannot_start;
use crate::verdict::{self, Demands};
use crate::{environment, preload, traffic};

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
    let demands = Demands {
        is_strict: settings.strict,
        requires_traffic,
    };
    verdict::judge(&mut command, demands, &[])
}
