//! The `rxe-rs` command: it loads the device into a program, and looks at devices that run.

mod discover;
mod environment;
mod options;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{self, ExitCode};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use options::{NetworkOptions, Options};

/// A soft RoCEv2 device in user space: no kernel module, root or RDMA hardware.
#[derive(Parser)]
#[command(name = "rxe-rs", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program with the rxe-rs device
    Run {
        #[command(flatten)]
        options: Options,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        program: Vec<OsString>,
    },
    /// Print the exports that give the device to every program of a shell
    Env {
        #[command(flatten)]
        options: Options,
    },
    /// Map the nodes that can be reached from one, and the links between them
    Discover {
        #[command(flatten)]
        network: NetworkOptions,
        #[command(flatten)]
        arguments: discover::Arguments,
    },
}

/// A failure whose exit status is not 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Failure(String, u8);

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Run { options, program } => run(&options, &program),
        Command::Env { options } => print_exports(&options),
        Command::Discover { network, arguments } => network
            .settings()
            .and_then(|settings| discover::walk(&arguments, &settings))
            .and_then(|fabric| print(&fabric, arguments.json)),
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    eprintln!("rxe-rs: {error:#}");
    let failure = error.downcast_ref::<Failure>();
    failure.map_or(1, |failure| failure.1).into()
}

fn print(report: &(impl Display + serde::Serialize), as_json: bool) -> Result<()> {
    Ok(match as_json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string(report)?),
        false => write!(io::stdout(), "{report}"),
    }?)
}

/// The program takes over this process, so its exit status and signals are ours.
fn run(options: &Options, program: &[OsString]) -> Result<()> {
    let error = process::Command::new(&program[0])
        .args(&program[1..])
        .envs(environment::variables(options)?)
        .exec();
    // A shell's statuses.
    let status = if error.kind() == io::ErrorKind::NotFound {
        127
    } else {
        126
    };
    Err(Failure(format!("cannot run {:?}: {error}", program[0]), status).into())
}

fn print_exports(options: &Options) -> Result<()> {
    let mut script = Vec::new();
    for (name, value) in environment::variables(options)? {
        let quoted = shlex::bytes::try_quote(value.as_bytes()).context(name)?;
        script.extend([b"export ", name.as_bytes(), b"=", &quoted, b"\n"].concat());
    }
    Ok(io::stdout().write_all(&script)?)
}
