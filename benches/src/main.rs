//! The benchmark command: stock perftest over rxe-rs, beside UDP, TCP, UCX and the kernel's rxe.
//!
//! It owns the test networks, the peers and the report. It reaches the product only through
//! `rxe-rs run`, and its peers share no code with the product, so they cannot inherit its costs.
//!
//! To add a row, edit [`rows`]. To add a kind of peer, add a variant to [`probe::Work`].

mod child;
mod cpu;
mod driver;
mod guest;
mod loss;
mod network;
mod options;
mod perftest;
mod probe;
mod processes;
mod report;
mod rounds;
mod rows;
mod sample;
mod statistics;
mod tcp;
mod testbed;
mod ucx;
mod udp;
mod verbs_load;

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::guest::Guest;
use crate::network::Network;
use crate::options::Options;
use crate::report::{Report, Section};
use crate::rows::Row;
use crate::testbed::{Place, Testbed};

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let mut rows = rows::select(&options.only)?;
    if options.no_peers {
        rows.iter_mut().for_each(|row| row.peers.clear());
    }
    if options.list {
        rows.iter().for_each(|row| println!("{}", row.name));
        return Ok(());
    }
    if options.in_guest {
        return guest::hand_back(&measure_section(Place::Emulated, &rows, options)?);
    }

    // Preparing may download a kernel, so it comes before the machine's network is left.
    let needs_guest = rows.iter().any(|row| row.place == Place::Emulated);
    let guest = needs_guest.then(Guest::prepare).transpose()?;
    network::leave_the_machine()?;

    let mut report = Report::new(options);
    for rows in rows.chunk_by(|a, b| a.place == b.place) {
        report.sections.push(match (rows[0].place, &guest) {
            (Place::Emulated, Some(guest)) => guest.measure(rows, options),
            (place, _) => measure_section(place, rows, options)?,
        });
    }
    publish(&report, options)
}

fn measure_section(place: Place, rows: &[Row], options: &Options) -> Result<Section> {
    let cpus = options.cpus()?;
    let network = match place {
        Place::Wire => Network::veth(cpus),
        Place::SameHost => Network::loopback(cpus),
        Place::Emulated => Network::existing(guest::NETDEV, guest::ADDRESS, cpus),
    }?;
    let testbed = Testbed {
        place,
        network: &network,
        rxe_rs: &options.rxe_rs()?,
        socket_buffer: options.socket_buffer,
        seconds: options.seconds,
    };
    let setup = testbed.describe()?;
    let results = rounds::run(&testbed, rows, options.rounds);
    Ok(Section::new(place, setup, rows, &results))
}

fn publish(report: &Report, options: &Options) -> Result<()> {
    print!("{}", report::table::render(report));
    if let Some(path) = &options.json {
        fs::write(path, serde_json::to_string_pretty(report)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if let Some(path) = &options.svg {
        fs::write(path, report::plot::render(report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(
        report.is_complete(),
        "some measurements failed; the causes are above the tables"
    );
    Ok(())
}
