//! The directory, the cursor and the gate under loom, which tries every order of a target and a
//! requester that the memory model allows.

use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed};

use loom::sync::atomic::{AtomicU64, fence};
use loom::sync::{Arc, Mutex};
use loom::thread;
use rxe_rs_packet::{Generation, Key, Operation, Psn, Qpn};
use rxe_rs_transport::{Access, Attributes, DirectRequest, Domain, Payload, Progress, Sge};

use super::announcements::{Announcements, Subject};
use super::cursor::{Cursor, Word};
use super::directory::{Connection, Directory, Entry, EntryIndex};
use crate::region::Region;

impl Word for AtomicU64 {
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    /// Loom leaves a plain store unordered against another thread's update, which no processor does.
    fn store(&self, value: u64, order: Ordering) {
        self.swap(value, order);
    }

    fn update(&self, change: impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        self.fetch_update(AcqRel, Acquire, change).ok()
    }

    fn fence(order: Ordering) {
        fence(order);
    }
}

const REQUESTER: super::Requester = super::Requester {
    thread: 1,
    has_views: false,
};
const KEY: Key = Key(0x1234);
const QPN: Qpn = Qpn::new(0x1_0001);
const PSN: Psn = Psn::new(5);
const FIRST: Generation = Generation::new(1);
const FRESH: Progress = Progress {
    expected: PSN,
    messages: 0,
};
const START: usize = 0x1000;

/// Each table has one entry, so that whatever is shown next takes the place of the last.
#[derive(Default)]
struct Target {
    keys: [Entry<AtomicU64>; 1],
    connections: [Entry<AtomicU64>; 1],
    open_page: AtomicU64,
    seats: [[AtomicU64; 2]; 1],
    /// The kernel's side: the pages that are shut, and where copies have landed. A requester holds this
    /// lock from passing the gate to the end of its copy.
    kernel: Mutex<(Vec<usize>, Vec<usize>)>,
}

fn attributes() -> Attributes {
    let mut attributes = Attributes::default();
    attributes.dest_qp = QPN;
    attributes
}

fn connection(access: Access) -> Connection {
    let mut attributes = attributes();
    attributes.access = access;
    Connection::new(&attributes, 0, false)
}

fn region(start: usize) -> Region {
    Region {
        start,
        len: 8,
        access: Access::all(),
        ..Region::default()
    }
}

impl Target {
    fn new() -> (Arc<Self>, EntryIndex) {
        let target = Self::default();
        target.directory().show_region(KEY, &region(START));
        let listing = target.list();
        (Arc::new(target), listing)
    }

    fn list(&self) -> EntryIndex {
        let place = (self.directory()).list(QPN, connection(Access::all()), FRESH);
        place.unwrap()
    }

    fn directory(&self) -> Directory<'_, AtomicU64> {
        Directory {
            keys: &self.keys,
            connections: &self.connections,
        }
    }

    fn announcements(&self) -> Announcements<'_, AtomicU64> {
        Announcements {
            open_page: &self.open_page,
            seats: &self.seats,
        }
    }

    fn cursor(&self) -> Option<Cursor<'_, AtomicU64>> {
        Some(self.directory().responder(QPN, &attributes())?.0)
    }

    /// Does what [`super::Neighbour`] does for a WRITE. Returns whether the WRITE has landed.
    fn write(&self, generation: Generation) -> bool {
        let request = DirectRequest {
            domain: Domain { pd: 0, qpn: QPN },
            attributes: &attributes(),
            operation: Operation::Write,
            remote: Sge {
                address: 0,
                len: 8,
                key: KEY,
            },
            local: Payload::Inline(&[]),
            start: 0,
            part: 0..8,
            psn: PSN,
            generation,
            follows_packets: true,
        };
        self.announcements()
            .announce((0, REQUESTER, 1), (QPN, KEY), |page| {
                let Some(admitted) = self.directory().admit(&request) else {
                    return false;
                };
                let mut kernel = self.kernel.lock().unwrap();
                let has_passed = !kernel.0.contains(&page);
                kernel.1.extend(has_passed.then_some(admitted.start));
                drop(kernel);
                has_passed
                    .then(|| admitted.cursor.advance(generation, PSN, 1))
                    .is_some()
            })
    }

    /// Shuts the gate as [`super::Exposure`] does, but at once. Returns how many copies have landed.
    fn evict(&self, subject: Subject) -> usize {
        for ticket in self.announcements().concerning(subject) {
            self.announcements().turn_away(ticket, |page, is_open| {
                let shut = &mut self.kernel.lock().unwrap().0;
                shut.retain(|&other| other != page);
                shut.extend((!is_open).then_some(page));
                true
            });
        }
        self.landed().len()
    }

    fn landed(&self) -> Vec<usize> {
        self.kernel.lock().unwrap().1.clone()
    }
}

fn check_revocation(revoke: fn(&Target, EntryIndex) -> Subject, then: fn(&Target)) {
    loom::model(move || {
        let (target, listing) = Target::new();
        assert!(target.cursor().unwrap().take_back(PSN, FIRST));
        let theirs = target.clone();
        let requester = thread::spawn(move || theirs.write(FIRST));
        let landed = target.evict(revoke(&target, listing));
        then(&target);
        let has_landed = requester.join().unwrap();
        assert_eq!(target.landed(), vec![START; landed]);
        assert_eq!(has_landed, landed == 1);
    });
}

#[test]
fn no_copy_lands_after_its_key_is_withdrawn_or_in_the_region_that_takes_its_place() {
    let revoke = |target: &Target, _| {
        target.directory().hide_region(KEY);
        Subject::Key(KEY)
    };
    check_revocation(revoke, |target| {
        target
            .directory()
            .show_region(Key(KEY.0 + 1), &region(2 * START))
    });
}

#[test]
fn no_copy_lands_after_its_qp_has_lost_the_right() {
    let revoke = |target: &Target, listing| {
        assert!(
            target
                .directory()
                .update(listing, connection(Access::REMOTE_READ))
        );
        Subject::Qp(QPN)
    };
    check_revocation(revoke, |_| {});
}

#[test]
fn requester_of_a_qp_that_is_reset_leaves_its_next_connection_alone() {
    loom::model(|| {
        let (target, listing) = Target::new();
        assert!(target.cursor().unwrap().take_back(PSN, FIRST));
        let theirs = target.clone();
        let requester = thread::spawn(move || theirs.write(FIRST));
        target.directory().unlist(listing);
        let landed = target.evict(Subject::Qp(QPN));
        let listing = target.list();
        requester.join().unwrap();
        assert_eq!(target.landed().len(), landed);
        assert_eq!(target.directory().cursor(listing).progress(), Some(FRESH));
    });
}

#[test]
fn request_in_the_ring_runs_once_whether_or_not_it_is_taken_back() {
    loom::model(|| {
        let (target, listing) = Target::new();
        let theirs = target.clone();
        let requester = thread::spawn(move || {
            theirs.cursor().unwrap().take_back(PSN, FIRST.next()) && theirs.write(FIRST.next())
        });
        let (cursor, runs) = (target.directory().cursor(listing), AtomicU64::new(0));
        if let Some(claim) = cursor.claim(FIRST) {
            let mut progress = claim.progress;
            assert_eq!(progress.expected, PSN);
            runs.fetch_add(1, Relaxed);
            progress.advance(1, true);
            cursor.release(claim, progress);
        }
        assert_eq!(runs.load(Relaxed) + u64::from(requester.join().unwrap()), 1);
        assert_eq!(
            cursor.progress(),
            Some(Progress {
                expected: PSN + 1,
                messages: 1
            })
        );
    });
}
