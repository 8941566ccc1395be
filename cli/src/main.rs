//! The `rxe-rs` command. It only prepares the environment that loads the device into a program.

mod environment;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{self, ExitCode};

use clap::{Parser, Subcommand};

use environment::Options;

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
}

/// Why we stop, and the exit status for it.
struct Failure(String, u8);

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Run { options, program } => run(&options, &program),
        Command::Env { options } => print_exports(&options),
    };
    let Err(Failure(message, status)) = outcome else {
        return ExitCode::SUCCESS;
    };
    eprintln!("rxe-rs: {message}");
    status.into()
}

/// The program takes over this process, so its exit status and signals are ours.
fn run(options: &Options, program: &[OsString]) -> Result<(), Failure> {
    let error = process::Command::new(&program[0])
        .args(&program[1..])
        .envs(options.variables()?)
        .exec();
    // A shell's statuses.
    let status = if error.kind() == io::ErrorKind::NotFound {
        127
    } else {
        126
    };
    Err(Failure(
        format!("cannot run {:?}: {error}", program[0]),
        status,
    ))
}

fn print_exports(options: &Options) -> Result<(), Failure> {
    let mut script = Vec::new();
    for (name, value) in options.variables()? {
        let quoted = shlex::bytes::try_quote(value.as_bytes())
            .map_err(|error| Failure(format!("{name}: {error}"), 1))?;
        script.extend([b"export ", name.as_bytes(), b"=", &quoted, b"\n"].concat());
    }
    io::stdout()
        .write_all(&script)
        .map_err(|error| Failure(error.to_string(), 1))
}
