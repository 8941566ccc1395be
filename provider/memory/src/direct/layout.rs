//! The file that holds a device's directory, and how a neighbour finds it.

use std::sync::atomic::AtomicU64;

use rxe_rs_os::SharedMemory;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::announcements::Announcements;
use super::directory::{Directory, Entry};
use super::restartable::Pass;

pub const FILE_NAME: &str = "rxe-rs-directory";
/// The table of keys and that of connections each have this many entries.
const ENTRIES: usize = 1 << 14;
/// Where each part of the file starts, counted in entries.
const QUOTA: usize = 1;
const SERVED: usize = 3;
const PRESENCE: usize = 8;
const ANNOUNCEMENTS: usize = 9;
const KEYS: usize = ANNOUNCEMENTS + 64;
const CONNECTIONS: usize = KEYS + ENTRIES;
pub const FILE_LEN: usize = (CONNECTIONS + ENTRIES) * size_of::<Entry<AtomicU64>>();

/// The words of the first entry.
#[derive(Clone, Copy)]
pub enum Header {
    Nonce,
    /// The address of the gate's first page.
    Gate,
    OpenPage,
    /// How many callers have paused direct access. No copy starts while this is not 0.
    Pauses,
    /// A [`SharedCapture`], or 0 if the target has no capture.
    Capture,
    /// Not 0 if the adversary answers READs late, which only the responder can do.
    DelaysReads,
    /// The range that holds the adversary's poison, which only the responder can lift.
    WithheldStart,
    WithheldEnd,
}

/// What a requester needs to open a target's directory, which works even if the target is stopped.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Invitation {
    pub(super) nonce: u64,
    pub(super) pid_namespace: u64,
    pub(super) process: u32,
    pub(super) descriptor: u32,
    /// The target's interface and lane, whose counters include the requester's direct access.
    pub ifindex: u32,
    pub lane: u32,
}

/// The target's capture file, in which a requester records its direct access as packets.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes)]
#[repr(C)]
pub struct SharedCapture {
    pub descriptor: u32,
    pub interface: u32,
}

/// What direct access adds to a target lane's counters: packets and bytes received, then those sent.
pub type Served = [u64; 4];

pub struct Layout(pub SharedMemory);

impl Layout {
    #[inline]
    fn entries(&self) -> &[Entry<AtomicU64>] {
        self.0.words().as_chunks().0
    }

    #[inline]
    pub fn header(&self, word: Header) -> &AtomicU64 {
        &self.entries()[0][word as usize]
    }

    /// The fault quota: the words in which requesters count their packets for the target's fault rules.
    #[inline]
    pub fn quota(&self) -> &[AtomicU64] {
        self.entries()[QUOTA..SERVED].as_flattened()
    }

    #[inline]
    pub fn served(&self, lane: usize) -> &[AtomicU64] {
        &self.entries()[SERVED + lane % (PRESENCE - SERVED)][..size_of::<Served>() / 8]
    }

    /// The words that show whether the target is still there, which start with a mutex.
    #[inline]
    pub fn presence(&self) -> &Entry<AtomicU64> {
        &self.entries()[PRESENCE]
    }

    /// What a copy through a view must check, if it has been announced with this page of the gate.
    #[inline]
    pub fn pass(&self, page: usize) -> Pass<'_> {
        Pass {
            open_page: self.header(Header::OpenPage),
            page: page as u64,
            presence: &self.presence()[0],
        }
    }

    #[inline]
    pub fn announcements(&self) -> Announcements<'_, AtomicU64> {
        Announcements {
            open_page: self.header(Header::OpenPage),
            seats: self.entries()[ANNOUNCEMENTS..KEYS]
                .as_flattened()
                .as_chunks()
                .0,
        }
    }

    #[inline]
    pub fn directory(&self) -> Directory<'_, AtomicU64> {
        Directory {
            keys: &self.entries()[KEYS..CONNECTIONS],
            connections: &self.entries()[CONNECTIONS..][..ENTRIES],
        }
    }
}
