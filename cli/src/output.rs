//! What a subcommand gives back: a report, or a failure.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;

/// A failure whose exit status is not 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub String, pub u8);

/// For a mistake in what the user gave.
pub fn usage(problem: impl Display) -> anyhow::Error {
    Failure(format!("{problem:#}"), 2).into()
}

pub fn print(report: &(impl Display + serde::Serialize), as_json: bool) -> Result<()> {
    Ok(match as_json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string(report)?),
        false => write!(io::stdout(), "{report}"),
    }?)
}
