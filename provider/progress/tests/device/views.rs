//! Stories of a target's region that the requester has mapped, which only x86-64 does.

#![cfg(target_arch = "x86_64")]

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rxe_rs_packet::{Key, Mtu, Qpn, Service};
use rxe_rs_transport::{
    Access, Action, Attributes, Counter, Payload, Remote, SendFlags, SendRequest, Sge,
};

use crate::interlude;
use crate::process::Process;
use crate::wire::Wire;
use crate::words::Words;

struct Story {
    requester: Process,
    target: Rc<RefCell<Option<Process>>>,
    wire: Arc<Mutex<Wire>>,
    qpn: Qpn,
    /// The keys and the words are the requester's, and then the target's.
    keys: [Key; 2],
    words: [Words; 2],
}

impl Story {
    /// The requester has written until it has mapped the target's word.
    fn new() -> Self {
        let wire = Wire::new(fastrand::Rng::with_seed(0));
        let mut both = [1, 2].map(|slot| Process::start(slot.into(), (0, slot), &[], &wire));
        let cards = both.each_ref().map(|it| it.card.clone());
        let qps = both.each_mut().map(|it| it.create_qp(Service::Rc));
        let words = [false, true].map(|is_shared| Words::new(1, is_shared));
        let mut attributes = Attributes::default();
        (attributes.access, attributes.mtu) = (Access::all(), Mtu::M1024);
        let keys = [0, 1].map(|side| {
            both[side].meet(&cards[1 - side]);
            both[side].connect(qps[side], (cards[0].address, qps[1 - side]), attributes);
            // SAFETY: the words are atomics, and the story drops them after both of its processes.
            unsafe { both[side].register(words[side].as_ptr().expose_provenance(), 8) }
        });
        let [requester, target] = both;
        let mut story = Self {
            requester,
            target: Rc::new(Some(target).into()),
            wire,
            qpn: qps[0],
            keys,
            words,
        };
        assert_eq!((story.write(1), story.words[1].views()), (1, 0));
        assert_eq!((story.write(2), story.words[1].views()), (2, 1));
        story
    }

    /// Posts a WRITE, and returns what the target's word then holds.
    fn write(&mut self, value: u64) -> u64 {
        self.words[0][0].store(value, Relaxed);
        let (address, len, [local, key]) = (0, 8, self.keys);
        let (to, immediate) = (Remote { address, key }, None);
        let (action, key) = (Action::Write { to, immediate }, local);
        let sges = [Sge { address, len, key }];
        let payload = Payload::Registered(&sges);
        (self.requester).post(
            self.qpn,
            &SendRequest::new(0, action, SendFlags::empty(), payload),
        );
        Process::take(&self.requester.cq);
        self.words[1][0].load(Relaxed)
    }

    /// Stops the requester between its check and its store, for `meanwhile` to act on the target.
    fn assert_write_is_stopped_by(mut self, meanwhile: impl Fn(&mut Option<Process>) + 'static) {
        let target = self.target.clone();
        interlude::set(Some(Rc::new(move || meanwhile(&mut target.borrow_mut()))));
        let found = self.write(3);
        interlude::set(None);
        assert_eq!(
            (found, self.requester.count(Counter::DirectRequest)),
            (2, 2)
        );
    }

    fn run(&mut self, milliseconds: u64) {
        for _ in 0..milliseconds {
            self.wire.lock().unwrap().now += Duration::from_millis(1);
            self.requester.run_threads();
        }
    }
}

#[test]
fn requester_that_is_stopped_before_its_store_obeys_a_deregistration() {
    let story = Story::new();
    let key = story.keys[1];
    story.assert_write_is_stopped_by(move |target| target.as_mut().unwrap().deregister(key));
}

#[test]
fn requester_that_is_stopped_before_its_store_leaves_a_dead_targets_memory_alone() {
    Story::new().assert_write_is_stopped_by(|target| *target = None);
}

#[test]
fn view_stays_while_it_is_used_and_goes_within_an_idle_second() {
    let mut story = Story::new();
    for value in 3..9 {
        story.run(400);
        assert_eq!((story.words[1].views(), story.write(value)), (1, value));
    }
    story.run(1010);
    assert_eq!(
        (story.words[1].views(), story.requester.next_wake()),
        (0, None)
    );
}
