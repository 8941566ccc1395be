//! How often each kind of explanation has come. The code can make only so many kinds.

use std::io::{Cursor, Write};
use std::mem::take;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::backlog;
use super::kind::Kind;
use super::stack::Stack;
use crate::fork::generation;
use crate::lock::Lock;

struct Record {
    kind: Kind,
    /// A forked child starts afresh.
    generation: u32,
    text: String,
    /// While it has not been printed: the stack that goes with it.
    withheld: Option<Option<Stack>>,
    repeats: u64,
}

static RECORDS: Lock<Vec<Record>> = Lock::new(Vec::new());
static HAS_WITHHELD: AtomicBool = AtomicBool::new(false);

fn find(records: &mut [Record], kind: Kind) -> Option<&mut Record> {
    (records.iter_mut()).find(|record| (record.kind, record.generation) == (kind, generation()))
}

/// Counts one of a kind.
pub(super) fn is_first(kind: Kind) -> bool {
    let mut records = RECORDS.lock();
    if let Some(record) = find(&mut records, kind) {
        record.repeats += 1;
        return false;
    }
    records.push(Record {
        kind,
        generation: generation(),
        text: String::new(),
        withheld: None,
        repeats: 0,
    });
    true
}

/// Keeps the text for the sum at exit, and gives it back.
pub(super) fn keep(kind: Kind, text: String) -> String {
    if let Some(record) = find(&mut RECORDS.lock(), kind) {
        record.text.clone_from(&text);
    }
    text
}

pub(super) fn withhold(kind: Kind, text: String, stack: Option<Stack>) {
    if let Some(record) = find(&mut RECORDS.lock(), kind) {
        (record.text, record.withheld) = (text, Some(stack));
        HAS_WITHHELD.store(true, Relaxed);
    }
}

/// What was withheld about this subject was only a probe. A later refusal counts anew.
#[inline]
pub fn note_success(subject: &'static str) {
    if HAS_WITHHELD.load(Relaxed) {
        let mut records = RECORDS.lock();
        records.retain(|record| record.withheld.is_none() || record.kind.subject != subject);
        HAS_WITHHELD.store(records.iter().any(|it| it.withheld.is_some()), Relaxed);
    }
}

/// Call it as the process ends. It prints what was withheld, and how often each kind came again.
///
/// That may be in a signal handler, so it waits for no lock, and only a stack's lines allocate.
pub fn sum_up() {
    backlog::write_all();
    RECORDS.try_with(|records| {
        for record in records
            .iter_mut()
            .filter(|it| it.generation == generation())
        {
            let text = record.text.as_bytes();
            if let Some(stack) = record.withheld.take() {
                backlog::write_parts(text, Stack::lines(stack).as_bytes());
            }
            let mut lead = Cursor::new([0; 32]);
            if record.repeats != 0
                && write!(lead, "{} more like: ", take(&mut record.repeats)).is_ok()
            {
                backlog::write_parts(&lead.get_ref()[..lead.position() as usize], text);
            }
        }
    });
}
