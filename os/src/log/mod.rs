//! Decides which explanations reach stderr. The first of each kind does, and the rest are counted.
//!
//! A thread that holds a lock which packets need must not wait for stderr. It uses the `defer`
//! functions, and calls [`flush`] once it has let go.

mod backlog;

use std::fmt::Display;
use std::fs::File;
use std::hash::{BuildHasher, Hash};
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use rustc_hash::FxBuildHasher;

use crate::fork::NoFork;
use crate::thread::Uncancellable;

pub use backlog::{catch_up, flush, flush_before_sleep};

/// Which explanations are printed to stderr.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogLevel {
    Off,
    /// The first mistake of each kind.
    #[default]
    Warn,
    /// Every one, and also probes for features and the flushes of a teardown.
    Debug,
}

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
    text: OnceLock<String>,
    is_withheld: bool,
    count: AtomicU64,
}

static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Warn as u8);
static RECORDS: [OnceLock<Record>; 256] = [const { OnceLock::new() }; _];
static HAS_WITHHELD: AtomicBool = AtomicBool::new(false);
/// Set in strict mode, with the file that shows `rxe-rs run` that there were findings.
static STRICT: OnceLock<Option<PathBuf>> = OnceLock::new();

pub fn set_level(level: LogLevel) {
    LEVEL.store(level as u8, Relaxed);
}

pub fn be_strict(findings: Option<PathBuf>) {
    let _no_fork = NoFork::begin();
    STRICT.get_or_init(|| findings);
}

fn is_level(level: LogLevel) -> bool {
    LEVEL.load(Relaxed) == level as u8
}

pub fn is_strict() -> bool {
    STRICT.get().is_some()
}

/// Writes one line to stderr, after those that wait.
pub fn tell_user(message: impl Display) {
    backlog::write_all();
    backlog::write_line(message);
}

pub fn defer_line(line: String) {
    backlog::enqueue(|| line);
}

pub fn is_off() -> bool {
    is_level(LogLevel::Off)
}

fn records() -> impl Iterator<Item = &'static Record> {
    let (all, process) = (RECORDS.iter().map_while(OnceLock::get), std::process::id());
    all.filter(move |record| record.process == process)
}

/// Counts one of a kind, and returns its record if it is the first.
fn count(kind: Kind, is_withheld: bool) -> Option<&'static Record> {
    let (process, _no_fork) = (std::process::id(), NoFork::begin());
    let new = || Record {
        kind,
        process,
        text: OnceLock::new(),
        is_withheld,
        count: AtomicU64::new(0),
    };
    let mut all = RECORDS.iter().map(|place| place.get_or_init(new));
    let record = all.find(|record| (record.kind, record.process) == (kind, process))?;
    (record.count.fetch_add(1, Relaxed) == 0).then_some(record)
}

impl Record {
    fn keep(&self, text: String) -> String {
        self.text.get_or_init(|| text).clone()
    }
}

pub fn explain(weight: Weight, kind: Kind, text: impl FnOnce() -> String) {
    defer(weight, kind, text);
    backlog::write_all();
}

pub fn defer(weight: Weight, kind: Kind, text: impl FnOnce() -> String) {
    defer_slow(weight, kind, || {
        let text = text();
        || text
    });
}

/// For a text that takes system calls to make. `prepare` runs now, and what it returns runs later.
pub fn defer_slow<F>(weight: Weight, kind: Kind, prepare: impl FnOnce() -> F)
where
    F: FnOnce() -> String + Send + 'static,
{
    if is_level(LogLevel::Debug) {
        return backlog::enqueue(prepare());
    }
    let is_counted = is_level(LogLevel::Warn) && weight != Weight::Routine;
    let Some(Some(record)) = is_counted.then(|| count(kind, weight == Weight::UnlessRetried))
    else {
        return;
    };
    let text = prepare();
    if record.is_withheld {
        record.keep(text());
        HAS_WITHHELD.store(true, Relaxed);
    } else {
        backlog::enqueue(|| record.keep(text()));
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
pub fn report_finding(kind: Kind, text: impl FnOnce() -> String) {
    defer_finding(kind, text);
    backlog::write_all();
}

pub fn defer_finding(kind: Kind, text: impl FnOnce() -> String) {
    let Some(file) = STRICT.get() else { return };
    if let Some(record) = count(kind, false) {
        defer_line(record.keep(format!("strict: {}", text())));
        let _writes_a_file = Uncancellable::begin();
        let marks = file
            .as_ref()
            .map(|file| File::options().append(true).open(file));
        let _ = marks.map(|marks| marks?.write_all(b"\n"));
    }
}

/// Call it at exit. It prints what was withheld, and how often each kind came again.
pub fn sum_up() {
    backlog::write_all();
    for Record {
        text,
        is_withheld,
        count,
        ..
    } in records()
    {
        let count = count.load(Relaxed);
        let Some(text) = text.get().filter(|_| count < EXCUSED) else {
            continue;
        };
        if *is_withheld {
            tell_user(text);
        }
        if count > 1 {
            tell_user(format_args!("{} more like: {text}", count - 1));
        }
    }
}
