//! Decides which explanations reach stderr. The first of each kind does, and the rest are counted.
//!
//! It takes no lock, since a fork or a signal handler's `exit` may come at any time.

use std::fmt::Display;
use std::fs::File;
use std::hash::{BuildHasher, Hash};
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use rustc_hash::FxBuildHasher;

use crate::{LogLevel, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// Correct programs cause it too: a probe for a feature, or a teardown.
    Routine,
    /// A probe if the same call succeeds later, and a mistake if it never does.
    UnlessRetried,
    Mistake,
}

/// What makes two explanations repeats of each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    subject: &'static str,
    variant: u64,
}

impl Kind {
    pub fn new(subject: &'static str, variant: impl Hash) -> Self {
        Self {
            subject,
            variant: FxBuildHasher.hash_one(variant),
        }
    }
}

/// A count from here up is of probes.
const EXCUSED: u64 = 1 << 63;

struct Record {
    kind: Kind,
    /// A forked child starts afresh.
    process: u32,
    text: String,
    is_withheld: bool,
    count: AtomicU64,
}

static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Warn as u8);
static RECORDS: [OnceLock<Record>; 256] = [const { OnceLock::new() }; _];
static HAS_WITHHELD: AtomicBool = AtomicBool::new(false);
/// Set in strict mode, with the file that shows `rxe-rs run` that there were findings.
static STRICT: OnceLock<Option<PathBuf>> = OnceLock::new();

pub(crate) fn configure(settings: &Settings) {
    LEVEL.store(settings.log as u8, Relaxed);
    if settings.strict {
        STRICT.get_or_init(|| settings.findings.clone());
    }
}

fn is_level(level: LogLevel) -> bool {
    LEVEL.load(Relaxed) == level as u8
}

pub fn is_strict() -> bool {
    STRICT.get().is_some()
}

/// Writes one line to stderr, in one call, so that it stays whole among other threads' output.
pub fn tell_user(message: impl Display) {
    let line = format!("rxe-rs: {message}\n");
    let _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
}

pub(crate) fn tell_unless_off(message: impl Display) {
    if !is_level(LogLevel::Off) {
        tell_user(message);
    }
}

fn records() -> impl Iterator<Item = &'static Record> {
    let (all, process) = (RECORDS.iter().map_while(OnceLock::get), std::process::id());
    all.filter(move |record| record.process == process)
}

/// Counts one of a kind, and returns its text if it is the first.
fn record(kind: Kind, is_withheld: bool, text: impl Fn() -> String) -> Option<&'static str> {
    let process = std::process::id();
    let new = || Record {
        kind,
        process,
        text: text(),
        is_withheld,
        count: AtomicU64::new(0),
    };
    let mut all = RECORDS.iter().map(|place| place.get_or_init(new));
    let record = all.find(|record| (record.kind, record.process) == (kind, process))?;
    (record.count.fetch_add(1, Relaxed) == 0).then_some(&record.text)
}

pub fn explain(weight: Weight, kind: Kind, text: impl Fn() -> String) {
    if is_level(LogLevel::Debug) {
        tell_user(text());
    } else if is_level(LogLevel::Warn) && weight != Weight::Routine {
        match record(kind, weight == Weight::UnlessRetried, text) {
            Some(first) if weight == Weight::Mistake => tell_user(first),
            Some(_) => HAS_WITHHELD.store(true, Relaxed),
            None => {}
        }
    }
}

/// What was withheld about this subject was only a probe.
#[inline]
pub fn note_success(subject: &'static str) {
    if HAS_WITHHELD.load(Relaxed) {
        let probes =
            records().filter(|record| record.is_withheld && record.kind.subject == subject);
        probes.for_each(|record| record.count.store(EXCUSED, Relaxed));
    }
}

/// In strict mode, reports what works here and may break on hardware.
pub fn report_finding(kind: Kind, text: impl Fn() -> String) {
    let Some(file) = STRICT.get() else { return };
    if let Some(first) = record(kind, false, || format!("strict: {}", text())) {
        tell_user(first);
        let marks = file
            .as_ref()
            .map(|file| File::options().append(true).open(file));
        let _ = marks.map(|marks| marks?.write_all(b"\n"));
    }
}

/// Call it at exit. It prints what was withheld, and how often each kind came again.
pub fn sum_up() {
    for Record {
        text,
        is_withheld,
        count,
        ..
    } in records()
    {
        let count = count.load(Relaxed);
        if count >= EXCUSED {
            continue;
        }
        if *is_withheld {
            tell_user(text);
        }
        if count > 1 {
            tell_user(format_args!("{} more like: {text}", count - 1));
        }
    }
}
