//! What the real kernel does for a revocation, with a thread of our own as the requester.

#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use rxe_rs_packet::{Generation, Key, Operation, Psn, Qpn};
use rxe_rs_transport::{Access, Attributes, DirectRequest, Domain, Payload, Progress, Sge};

use super::copy::{Direction, Parts};
use super::gate::Gate;
use super::{Connection, Exposure, Kernel, Linux, Neighbour};
use crate::region::Region;

const KEY: Key = Key(0x1234);

/// Holds a requester between its check and its copy.
struct Holding {
    barrier: Barrier,
    /// If this is false nothing can be learnt of the requester, as when `/proc` cannot be read.
    is_known: bool,
}

impl Kernel for Holding {
    fn copy(&self, _: usize, call: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        (0..2).for_each(|_| _ = self.barrier.wait());
        call()
    }

    fn is_outside_copy(&self, requester: super::Requester) -> bool {
        self.is_known && Linux.is_outside_copy(requester)
    }
}

/// Revokes a key while a requester is held. Returns whether that ended before the requester went on.
fn revoke_under_a_requester(is_known: bool) -> bool {
    let barrier = Barrier::new(2);
    let kernel = Arc::new(Holding { barrier, is_known });
    let exposure = Arc::new(Exposure::new(kernel.clone(), false).unwrap());
    let (target, qpn) = (AtomicU8::new(0), Qpn::new(2));
    let mut attributes = Attributes::default();
    (attributes.dest_qp, attributes.access) = (qpn, Access::all());
    let region = Region {
        start: target.as_ptr().expose_provenance(),
        len: 1,
        access: Access::all(),
        ..Region::default()
    };
    exposure.show_region(KEY, &region);
    let connection = Connection::new(&attributes, 0, false);
    let _listing = exposure.list(qpn, connection, Progress::default());
    let mut neighbour = Neighbour::open(exposure.invitation(0, 0), &exposure).unwrap();
    let request = DirectRequest {
        domain: Domain { pd: 0, qpn },
        attributes: &attributes,
        operation: Operation::Write,
        remote: Sge {
            address: 0,
            len: 1,
            key: KEY,
        },
        local: Payload::Inline(&[7]),
        start: 0,
        part: 0..1,
        psn: Psn::default(),
        generation: Generation::NONE,
        follows_packets: true,
    };
    let is_over = AtomicBool::new(false);
    let was_over = std::thread::scope(|scope| {
        // SAFETY: an inline WRITE has no buffer to locate.
        scope.spawn(|| assert!(!unsafe { neighbour.copy(&request, |_, _| None) }));
        kernel.barrier.wait();
        scope.spawn(|| {
            exposure.hide_region(KEY);
            exposure.evict_from_region(KEY);
            is_over.store(true, SeqCst);
        });
        let limit = Duration::from_millis(if is_known { 30_000 } else { 1000 });
        let was_over = rxe_rs_os::wait_until(limit, || is_over.load(SeqCst));
        kernel.barrier.wait();
        was_over
    });
    assert_eq!(target.load(SeqCst), 0);
    was_over
}

#[test]
fn requester_that_sleeps_through_its_eviction_can_copy_no_more() {
    assert!(revoke_under_a_requester(true));
}

#[test]
fn revocation_waits_for_a_requester_of_which_nothing_is_known() {
    assert!(!revoke_under_a_requester(false));
}

#[test]
fn invitation_opens_only_the_directory_that_gave_it() {
    let [first, second] = [(); 2].map(|()| Exposure::new(Arc::new(Linux), false).unwrap());
    let mut invitation = first.invitation(0, 0);
    assert!(Neighbour::open(invitation, &second).is_ok());
    for descriptor in [second.invitation(0, 0).descriptor, 0] {
        invitation.descriptor = descriptor;
        assert!(Neighbour::open(invitation, &second).is_err());
    }
}

/// Linux ends a thread's hold in the same way when its process is killed or calls `exec`.
#[cfg(target_arch = "x86_64")]
#[test]
fn copy_through_a_view_works_only_while_the_targets_thread_lives() {
    let exposure = Arc::new(Exposure::new(Arc::new(Linux), false).unwrap());
    let target = AtomicU8::new(0);
    let write = |byte: u8| {
        let (mut parts, pass) = (Parts::new(), exposure.layout.pass(0));
        parts.push(&byte, 1);
        let address = target.as_ptr().expose_provenance();
        // SAFETY: our own byte stands in for the view, and a WRITE only reads our parts.
        unsafe { parts.copy_through_view(Direction::Write, &pass, address) }
    };
    assert!(!write(1));
    std::thread::scope(|scope| {
        let holder = scope.spawn(|| {
            std::mem::forget(super::Presence::show(&exposure).unwrap());
            assert!(rxe_rs_os::wait_until(Duration::from_secs(30), || write(2)));
        });
        holder.join().unwrap();
    });
    assert_eq!((write(3), target.load(SeqCst)), (false, 2));
}

/// A child has the same addresses as the target, and may get the target's PID once that has exited.
#[test]
fn copy_that_is_meant_for_a_process_never_lands_in_its_child() {
    let (gate, target) = (Gate::new().unwrap(), AtomicU8::new(0));
    let write_to = |process| {
        let mut parts = Parts::new();
        parts.push(&7, 1);
        let address = target.as_ptr().expose_provenance();
        // SAFETY: a WRITE only reads our parts.
        let copied = unsafe { parts.copy(Direction::Write, process, gate.start(), address) };
        copied.map_err(|error| error.raw_os_error())
    };
    // SAFETY: the child calls only `pause` and `_exit`, which are safe after a fork among threads.
    let in_child = unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::_exit(libc::pause());
        }
        let outcome = write_to(child as u32);
        libc::kill(child, libc::SIGKILL);
        libc::waitpid(child, std::ptr::null_mut(), 0);
        outcome
    };
    assert_eq!(in_child, Err(Some(libc::EFAULT)));
    assert_eq!(write_to(std::process::id()), Ok(()));
    assert_eq!(target.load(SeqCst), 7);
}
