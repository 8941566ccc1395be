//! A visitor that is stopped between its check and its copy, which no system test can arrange.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;

use rxe_rs_packet::Key;

use super::copy::{Direction, Parts};
use super::directory::{Directory, FILE_LEN};
use super::{Exposure, Neighbour, Subject};

fn open_directory(exposure: &Exposure) -> Directory {
    let path = format!("/proc/self/fd/{}", exposure.invitation(0, 0).descriptor);
    let file = std::fs::File::options().read(true).write(true).open(path);
    Directory(rxe_rs_os::SharedMemory::open(&file.unwrap(), FILE_LEN).unwrap())
}

/// Returns what the target holds after a WRITE of 7 through that gate.
fn write_through(gate: u64) -> u8 {
    let (mut parts, source, mut target) = (Parts::new(), 7u8, 0u8);
    parts.push(&source, 1);
    let address = (&raw mut target).expose_provenance();
    // SAFETY: it writes `target`, and a byte of the gate.
    let copied =
        unsafe { parts.copy(Direction::Write, std::process::id(), gate as usize, address) };
    assert_eq!(copied.is_ok(), target == source);
    target
}

#[test]
fn visitor_that_sleeps_through_its_eviction_can_copy_no_more() {
    let exposure = Exposure::new().unwrap();
    let directory = &open_directory(&exposure);
    let (announce, announced) = mpsc::channel();
    let (resume, resumed) = mpsc::channel();
    std::thread::scope(|scope| {
        let visitor = scope.spawn(move || {
            let (gate, visit) = (directory.gate().load(Relaxed), directory.visit(3));
            visit.subject.store(5, Relaxed);
            visit.ticket.store(rxe_rs_os::thread_id().into(), Relaxed);
            [(); 2].map(|()| {
                announce.send(()).unwrap();
                resumed.recv().unwrap();
                write_through(gate)
            })
        });
        for key in [Key(4), Key(5)] {
            announced.recv().unwrap();
            exposure.evict(Subject::Key(key));
            resume.send(()).unwrap();
        }
        assert_eq!(visitor.join().unwrap(), [7, 0]);
    });
    assert_eq!(write_through(directory.gate().load(Relaxed)), 7);
}

#[test]
fn invitation_opens_only_the_directory_that_gave_it() {
    let [first, second] = [(); 2].map(|()| Exposure::new().unwrap());
    let mut invitation = first.invitation(0, 0);
    assert!(Neighbour::open(invitation, 1).is_ok());
    for descriptor in [second.invitation(0, 0).descriptor, 0] {
        invitation.descriptor = descriptor;
        assert!(Neighbour::open(invitation, 1).is_err());
    }
}
