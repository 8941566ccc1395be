//! The domains that are shared with other processes, and the targets that are lent.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;

use rustc_hash::FxHashMap;
use rxe_rs_link::Slot;
use rxe_rs_os::Private;
use rxe_rs_packet::{Envelope, Qpn};

/// A device and an inode.
pub type FileId = [u64; 2];

pub struct Loan {
    pub(super) borrower: Slot,
    pub(super) serial: u32,
    pub(super) waiting: VecDeque<(Envelope, Box<[u8]>)>,
}

#[derive(Default)]
pub struct Xrc {
    /// By domain, each with the file that holds its mark.
    pub(super) files: FxHashMap<u32, (FileId, Option<Private<File>>)>,
    pub(super) loans: FxHashMap<Qpn, Loan>,
    /// Who has a stand-in for each of our QPs.
    pub(super) borrowers: FxHashMap<Qpn, BTreeSet<Slot>>,
    pub(super) serial: u32,
}

impl Xrc {
    pub fn share(&mut self, domain: u32, id: FileId, mark: Option<Private<File>>) {
        self.files.insert(domain, (id, mark));
    }

    pub fn unshare(&mut self, domain: u32) {
        self.files.remove(&domain);
    }
}
