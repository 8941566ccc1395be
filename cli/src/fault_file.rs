//! Reads a TOML file of faults.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use rxe_rs_provider::FaultSpec;
use serde::Deserialize;
use toml::{Spanned, Value};

/// A longer file is some other file.
const MOST_BYTES: u64 = 64 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    seed: Option<u64>,
    #[serde(default)]
    fault: Vec<Spanned<BTreeMap<String, Spanned<Value>>>>,
}

pub struct Plan {
    pub seed: Option<u64>,
    pub faults: Vec<FaultSpec>,
}

pub fn read(path: &Path) -> Result<Plan> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {path:?}"))?;
    anyhow::ensure!(
        bytes.len() as u64 <= MOST_BYTES,
        "{path:?} is longer than {MOST_BYTES} bytes"
    );
    parse(path, &bytes)
}

pub fn parse(path: &Path, bytes: &[u8]) -> Result<Plan> {
    // No name or value depends on its case.
    let text = encoding_rs::UTF_8.decode(bytes).0.to_lowercase();
    let at = |offset: usize, problem: &dyn std::fmt::Display| {
        let line = 1 + text
            .bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count();
        anyhow!("{}:{line}: {problem}", path.display())
    };
    let contents: Contents = toml::from_str(&text)
        .map_err(|error| at(error.span().map_or(0, |span| span.start), &error.message()))?;
    let parse = |table: &Spanned<BTreeMap<String, Spanned<Value>>>| {
        let place = |key: &str| {
            table
                .get_ref()
                .get(key)
                .map_or(table.span(), Spanned::span)
                .start
        };
        let mut parts = vec![String::new()];
        for (key, value) in table.get_ref() {
            let value = value
                .get_ref()
                .as_str()
                .map_or_else(|| value.get_ref().to_string(), String::from);
            if format!("{key}{value}").contains([',', '=']) {
                return Err(at(
                    place(key),
                    &format_args!("{key} is {value:?}, but must be one value"),
                ));
            }
            match key.as_str() {
                "action" => parts[0] = value,
                _ => parts.push(format!("{key}={value}")),
            }
        }
        parts
            .join(",")
            .parse::<FaultSpec>()
            .map_err(|error| at(place(&error.key), &error))
    };
    Ok(Plan {
        seed: contents.seed,
        faults: contents.fault.iter().map(parse).collect::<Result<_>>()?,
    })
}
