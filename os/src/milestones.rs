//! How far a process has come in using the device, for `rxe-rs run --require-traffic`.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Mode, OFlags};

use crate::thread::Uncancellable;

/// Each is appended to the launcher's file as one byte. Other releases may write that file too,
/// so the numbers never change meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    OpenedContext = 1,
    MadeQp = 2,
    /// A QP has sent one, or the CM has made a connection. A request that fails does not count.
    SentPacket = 3,
}

static FILE: OnceLock<PathBuf> = OnceLock::new();
static FURTHEST: AtomicU8 = AtomicU8::new(0);

impl Milestone {
    /// Of all the processes that wrote these bytes.
    pub fn furthest(bytes: &[u8]) -> Option<Self> {
        let all = [Self::SentPacket, Self::MadeQp, Self::OpenedContext];
        all.into_iter().find(|&it| bytes.contains(&(it as u8)))
    }

    pub fn record_in(file: &std::path::Path) {
        FILE.get_or_init(|| file.into());
    }

    /// It is written at once, because the process may be killed before it can exit.
    #[inline]
    pub fn reach(self) {
        if FURTHEST.load(Relaxed) < self as u8 {
            self.record();
        }
    }

    #[cold]
    fn record(self) {
        FURTHEST.fetch_max(self as u8, Relaxed);
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC;
        let _closes_a_file = Uncancellable::begin();
        if let Some(Ok(file)) = (FILE.get()).map(|it| rustix::fs::open(it, flags, Mode::empty())) {
            let _ = rustix::io::write(file, &[self as u8]);
        }
    }
}
