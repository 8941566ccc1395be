//! The benchmark command: stock perftest over rxe-rs, beside bare UDP with the same packets.
//!
//! It owns the test network, the UDP peers and the report. It reaches the product only through
//! `rxe-rs run`, and its peers share no code with the product, so they cannot inherit its costs.
//!
//! To add a row, edit [`rows`]. To add a kind of peer, add a variant to [`probe::Probe`].

mod child;
mod network;
mod perftest;
mod probe;
mod rounds;
mod rows;
mod statistics;
mod table;
mod udp;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};

use crate::network::Network;
use crate::probe::Testbed;

/// Compares perftest over rxe-rs with bare UDP, between two network namespaces. Needs no root.
///
/// The exit status is 1 if a measurement fails. A missed target only shows in the table.
#[derive(Parser)]
#[command(name = "benches/run", bin_name = "benches/run")]
struct Options {
    /// How many times to take each measurement
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,

    /// Run only the rows whose name contains this
    #[arg(long, value_name = "SUBSTRING")]
    only: Option<String>,

    /// Print the names of the rows and stop
    #[arg(long)]
    list: bool,

    /// The CPUs to pin to [default: the first two that are allowed]
    #[arg(long, num_args = 2, value_names = ["SERVER", "CLIENT"])]
    cpus: Option<Vec<usize>>,

    /// The socket buffer size that rxe-rs and the peers ask for
    #[arg(long, value_name = "BYTES", default_value_t = 4 << 20)]
    socket_buffer: usize,

    /// The build to measure [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    rxe_rs: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> Result<()> {
    let mut rows = rows::all();
    if let Some(only) = &options.only {
        rows.retain(|row| row.name.contains(only));
        ensure!(
            !rows.is_empty(),
            "no row's name contains {only:?}; see --list"
        );
    }
    if options.list {
        rows.iter().for_each(|row| println!("{}", row.name));
        return Ok(());
    }

    let rxe_rs = match options.rxe_rs {
        Some(path) => std::path::absolute(path)?,
        None => std::env::current_exe()?.with_file_name("rxe-rs"),
    };
    ensure!(
        rxe_rs.is_file(),
        "{} is missing; run `cargo build --release`",
        rxe_rs.display()
    );
    let cpus = options.cpus.map_or_else(network::allowed_cpus, Ok)?;
    let &[server_cpu, client_cpu] = cpus.first_chunk().context("two CPUs are needed")?;
    let testbed = Testbed {
        network: Network::create(server_cpu, client_cpu)?,
        rxe_rs,
        socket_buffer: options.socket_buffer,
    };
    let granted = udp::granted_buffer(&testbed)?;

    let results = rounds::run(&testbed, &rows, options.rounds);
    println!(
        "Two network namespaces joined by veth, MTU {}. Server on CPU {server_cpu}, client on CPU \
         {client_cpu}. Socket buffers: {} KiB.\nRounds: {}. Figures are median (min-max); a ratio \
         is our median over the peer's.\n",
        network::MTU,
        granted / 1024,
        options.rounds,
    );
    print!("{}", table::render(&rows, &results));
    ensure!(
        results.all_succeeded(),
        "some measurements failed; the causes are above the table"
    );
    Ok(())
}
