//! Words for a region, in private memory or in a memfd.

use std::fs::File;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;

use rxe_rs_os::SharedMemory;

pub enum Words {
    Private(Box<[AtomicU64]>),
    /// The file stays open, so that a requester can find it.
    Shared(SharedMemory, File),
}

impl Words {
    pub fn new(count: usize, is_shared: bool) -> Self {
        if is_shared {
            let (memory, file) = SharedMemory::create("words", 8 * count).unwrap();
            return Self::Shared(memory, file);
        }
        Self::Private((0..count).map(|_| AtomicU64::new(0)).collect())
    }

    /// How many mappings show the words, beside their owner's.
    pub fn views(&self) -> usize {
        let Self::Shared(_, file) = self else {
            return 0;
        };
        let inode = file.metadata().unwrap().ino().to_string();
        let mappings = std::fs::read_to_string("/proc/self/maps").unwrap();
        let is_ours =
            |line: &&str| line.split(' ').nth(4) == Some(&inode) && line.contains("memfd");
        mappings.lines().filter(is_ours).count() - 1
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        match self {
            Self::Private(words) => words,
            Self::Shared(memory, _) => memory.words(),
        }
    }
}
