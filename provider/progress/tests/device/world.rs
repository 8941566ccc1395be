//! Four processes on two hosts, and the seeded story of what happens to them.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use rxe_rs_lane::Completions;
use rxe_rs_link::{Counts, LinkState};
use rxe_rs_packet::{Mtu, Psn, Qpn, Service};
use rxe_rs_transport::{
    Access, Action, AttributeMask, Attributes, Counter, Instant, Payload, SendFlags, SendRequest,
    Sge, State,
};

use crate::cluster::Cluster;
use crate::interlude::{self, Killed};
use crate::model::{Keys, Model};
use crate::process::{self, Card, Process};
use crate::wire::Wire;

const STEPS: usize = 400;
/// Each process's host and slot.
const PLACES: [(usize, u8); 4] = [(0, 1), (0, 2), (0, 3), (1, 1)];
const PAIRS: [[usize; 2]; 5] = [[0, 1], [0, 1], [1, 2], [0, 3], [2, 3]];
const FAULTS: [&str; 4] = [
    "drop,p=1%",
    "duplicate,p=2%,dir=both",
    "delay,p=1%,time=3ms,dir=both",
    "reorder,p=1%",
];
const HOLD: &str = "hold,p=3%";
/// A peer on the wire would run out of retries if a stop were much longer.
const LONGEST_STOP: Duration = Duration::from_millis(200);
const UNMAPPED: usize = 1 << 46;

/// What is known of a process even while it is in the middle of a call.
struct Life {
    card: Card,
    cq: Arc<Completions>,
    is_dead: bool,
    stopped_until: Option<Instant>,
    /// The departures that it has yet to hear of.
    unheard: Vec<Card>,
}

/// `models[side]` has the requests of that side.
struct Connection {
    ends: [(usize, Qpn); 2],
    models: [Model; 2],
    /// An end is gone once its process has died.
    has_ends: [bool; 2],
    is_connected: bool,
}

struct World {
    random: RefCell<Rng>,
    wire: Arc<Mutex<Wire>>,
    faults: &'static [&'static str],
    /// Each process also starts with [`HOLD`], which loses no packet.
    has_holds: bool,
    /// Without it, the two hosts are machines on the wire.
    cluster: Option<Cluster>,
    /// The cluster's link is cut and shaped at times.
    has_upsets: bool,
    /// How the link is upset now, and until when.
    upset: Cell<Option<(LinkState, Instant)>>,
    /// They are dropped before the connections, whose memory they have registered.
    processes: [RefCell<Option<Process>>; 4],
    lives: RefCell<Vec<Life>>,
    connections: RefCell<Vec<Connection>>,
    started: Cell<usize>,
    /// The processes that are in the middle of a call, with the innermost last.
    calling: RefCell<Vec<usize>>,
    /// Nothing comes between the steps of a reconnection.
    is_quiet: Cell<bool>,
    totals: RefCell<Counts>,
}

/// Returns the sums of the processes' counters.
pub fn run(seed: u64) -> Counts {
    let mut random = Rng::with_seed(seed);
    let wire = Wire::new(random.fork());
    wire.lock().unwrap().mishaps = random.choice([0, 0, 3]).unwrap();
    let world = Rc::new(World {
        faults: if random.u8(..4) == 0 { &FAULTS } else { &[] },
        has_holds: random.u8(..4) == 0,
        cluster: (!seed.is_multiple_of(3)).then(Cluster::new),
        has_upsets: seed % 3 == 2,
        upset: None.into(),
        random: random.into(),
        wire,
        processes: Default::default(),
        lives: RefCell::default(),
        connections: RefCell::default(),
        started: 0.into(),
        calling: RefCell::default(),
        is_quiet: true.into(),
        totals: [0; _].into(),
    });
    (0..PLACES.len()).for_each(|place| world.start(place));
    let same = world.clone();
    interlude::set(Some(Rc::new(move || same.interlude())));
    world.is_quiet.set(false);
    (0..STEPS).for_each(|_| world.step_on_the_link());
    world.cluster.iter().for_each(|it| it.set(LinkState::Clear));
    interlude::set(None);
    world.settle();
    (0..PLACES.len()).for_each(|place| world.kill(place));
    *world.totals.borrow()
}

impl World {
    fn below(&self, end: usize) -> usize {
        self.random.borrow_mut().usize(..end)
    }

    fn now(&self) -> Instant {
        self.wire.lock().unwrap().now
    }

    fn is_free(&self, place: usize) -> bool {
        !self.lives.borrow()[place].is_dead && !self.calling.borrow().contains(&place)
    }

    fn is_running(&self, place: usize) -> bool {
        self.is_free(place)
            && self.lives.borrow()[place]
                .stopped_until
                .is_none_or(|at| at <= self.now())
    }

    /// `None` unless the process runs, and lives to the end of the call.
    fn call<R>(&self, place: usize, call: impl FnOnce(&mut Process) -> R) -> Option<R> {
        self.is_running(place).then_some(())?;
        self.calling.borrow_mut().push(place);
        let result = catch_unwind(AssertUnwindSafe(|| {
            call(self.processes[place].borrow_mut().as_mut().unwrap())
        }));
        self.calling.borrow_mut().pop();
        result
            .map_err(|cause| {
                if cause.is::<Killed>() {
                    self.kill(place)
                } else {
                    resume_unwind(cause)
                }
            })
            .ok()
    }

    /// Takes a step, and checks that nothing has crossed the cluster's link which its state forbids.
    fn step_on_the_link(&self) {
        let Some(cluster) = self.cluster.as_ref().filter(|_| self.has_upsets) else {
            return self.step();
        };
        if self
            .upset
            .get()
            .is_none_or(|(_, until)| until <= self.now())
        {
            // Each upset is followed by a clear spell, so that no QP runs out of retries.
            let was_clear = matches!(self.upset.get(), None | Some((LinkState::Clear, _)));
            let upsets = [LinkState::Shaped, LinkState::CutBack, LinkState::Cut];
            let state = if was_clear {
                upsets[self.below(3)]
            } else {
                LinkState::Clear
            };
            let time = LONGEST_STOP / (3 + self.below(20)) as u32;
            self.upset.set(Some((state, self.now() + time)));
            cluster.set(state);
        }
        let (state, _) = self.upset.get().unwrap();
        // The last process is alone on its host, so all that it counts has crossed the link.
        let crossings = || {
            let mut process = self.processes[3].borrow_mut();
            let it = process.as_mut()?;
            let sent = (state >= LinkState::CutBack).then(|| it.count(Counter::LocalSent));
            Some((
                it.card.id,
                [
                    it.served(),
                    it.count(Counter::DirectRequest),
                    sent.unwrap_or(0),
                ],
            ))
        };
        let before = crossings().filter(|_| state != LinkState::Clear);
        self.step();
        if let Some((before, after)) = before.zip(crossings()).filter(|(a, b)| a.0 == b.0) {
            assert_eq!(before, after, "the link is {state:?}");
        }
    }

    fn is_by_memory(&self, ends: [(usize, Qpn); 2]) -> bool {
        self.cluster.is_some() || ends.iter().all(|end| PLACES[end.0].0 == 0)
    }

    fn step(&self) {
        let (place, time) = (
            self.below(PLACES.len()),
            [0, 0, 1, 5, 20, 100, 1000, 9000][self.below(8)],
        );
        self.wire.lock().unwrap().now += Duration::from_micros(time);
        let count = self.connections.borrow().len();
        let direction = (self.below(count), self.below(2));
        match self.below(400) {
            0..4 if self.has_holds => self.release(place),
            0..110 => _ = self.call(place, Process::run_threads),
            110..160 => {
                (0..PLACES.len()).for_each(|place| _ = self.call(place, Process::run_threads))
            }
            160..200 => self.poll(place),
            200..215 => _ = self.call(place, Process::wait),
            215..260 => self.post(direction, 1, false),
            260..290 => self.post(direction, 1 + self.below(12), self.below(2) == 0),
            290..320 => self.post_receives(direction, 1 + self.below(8)),
            320..350 if self.is_running(place) => self.take_completions(place),
            350..365 => self.add_locally(direction),
            365..373 => self.stop(place, LONGEST_STOP / (1 + self.below(20)) as u32),
            373..378 => self.hear_departures(place),
            378..381 => self.wrap(direction),
            381..384 => self.revoke(direction),
            384..394 => self.reconnect(direction.0),
            394 if self.is_free(place) => self.kill(place),
            395 if self.is_free(place) => self.exec(place),
            396.. if self.lives.borrow()[place].is_dead => self.exec(place),
            _ => {}
        }
        (self
            .connections
            .borrow_mut()
            .iter_mut()
            .flat_map(|it| &mut it.models))
        .for_each(Model::check_memory);
    }

    /// The innermost caller is at a system call. Its program may see completions there, and be killed.
    fn interlude(&self) {
        let calling = self.calling.borrow().clone();
        if let (&[place], false, 0) = (&calling[..], self.is_quiet.get(), self.below(12)) {
            let start = self.now();
            (0..self.below(20))
                .take_while(|_| self.now() < start + LONGEST_STOP / 4)
                .for_each(|_| self.step());
            // These events race with a direct copy most often if they come right after its request.
            let count = self.connections.borrow().len();
            let directions = (0..count).flat_map(|index| [(index, 0), (index, 1)]);
            for direction in directions
                .filter(|&(index, side)| self.connections.borrow()[index].ends[side].0 == place)
            {
                self.add_locally(direction);
                (self.below(8) == 0).then(|| self.revoke(direction));
            }
            self.take_completions(place);
            if self.below(12) == 0 {
                resume_unwind(Box::new(Killed));
            }
        }
    }

    /// The requester's process and QP, and the target's.
    fn ends(&self, (index, side): (usize, usize)) -> Option<[(usize, Qpn); 2]> {
        let connection = &self.connections.borrow()[index];
        (connection.is_connected).then_some([connection.ends[side], connection.ends[1 - side]])
    }

    fn has_end(&self, index: usize, side: usize) -> bool {
        let connection = &self.connections.borrow()[index];
        connection.is_connected
            && connection.has_ends[side]
            && self.is_running(connection.ends[side].0)
    }

    fn model<R>(
        &self,
        (index, side): (usize, usize),
        call: impl FnOnce(&mut Model, &mut Rng) -> R,
    ) -> R {
        call(
            &mut self.connections.borrow_mut()[index].models[side],
            &mut self.random.borrow_mut(),
        )
    }

    /// One QP's error ends both directions.
    fn allow_failures(&self, index: usize) {
        self.connections.borrow_mut()[index]
            .models
            .iter_mut()
            .for_each(|it| it.may_fail = true);
    }

    fn post_request(&self, direction: (usize, usize), (id, action, sge): (u64, Action, Sge)) {
        let ([(place, qpn), _], sges) = (self.ends(direction).unwrap(), [sge]);
        let request = SendRequest::new(id, action, SendFlags::empty(), Payload::Registered(&sges));
        let post = |process: &mut Process| {
            process.post(qpn, &request);
            process.has_held_request(qpn)
        };
        if self.call(place, post) == Some(true) {
            self.model(direction, |it, _| _ = it.first_held.get_or_insert(id));
        }
    }

    fn release(&self, place: usize) {
        self.call(place, |process| {
            for connection in self.connections.borrow_mut().iter_mut() {
                let sides = connection.ends.iter().zip(&mut connection.models);
                (sides.filter(|(end, _)| end.0 == place)).for_each(|(_, it)| it.first_held = None);
            }
            process.release();
        });
    }

    fn post(&self, direction: (usize, usize), count: usize, is_direct: bool) {
        for _ in 0..count {
            if self.has_end(direction.0, direction.1)
                && self.model(direction, |it, _| it.room() != 0)
            {
                self.post_request(
                    direction,
                    self.model(direction, |it, random| it.next_request(is_direct, random)),
                );
            }
        }
    }

    fn post_receives(&self, direction: (usize, usize), count: usize) {
        for _ in 0..count {
            if self.has_end(direction.0, 1 - direction.1)
                && let Some((id, sge)) = self.model(direction, |it, _| it.next_receive())
            {
                let [_, (place, qpn)] = self.ends(direction).unwrap();
                self.call(place, |process| {
                    process.run(|engine| engine.lane().post_receive(qpn, id, &[sge]).unwrap())
                });
            }
        }
    }

    fn add_locally(&self, direction: (usize, usize)) {
        if self.has_end(direction.0, 1 - direction.1) {
            self.model(direction, |it, _| it.add_locally());
        }
    }

    fn poll(&self, place: usize) {
        let polls = [1, 3, 40][self.below(3)];
        if self
            .call(place, |process| {
                (0..polls).for_each(|_| _ = process.locked(|it| it.handle_poll()))
            })
            .is_some()
        {
            self.take_completions(place);
        }
    }

    fn take_completions(&self, place: usize) {
        for completion in Process::take(&self.lives.borrow()[place].cq) {
            let mut connections = self.connections.borrow_mut();
            let side_of = |it: &Connection| {
                (0..2).find(|&side| it.has_ends[side] && it.ends[side] == (place, completion.qpn))
            };
            let (side, connection) = connections
                .iter_mut()
                .find_map(|it| Some((side_of(it)?, it)))
                .unwrap();
            match completion.is_of_receive() {
                true => connection.models[1 - side].check_receive_completion(&completion),
                false => connection.models[side].check_send_completion(&completion),
            }
        }
    }

    fn stop(&self, place: usize, time: Duration) {
        // Stops that follow each other would add up for a peer on the wire.
        if self
            .call(place, |process| (0..3).for_each(|_| process.run_threads()))
            .is_some()
        {
            self.lives.borrow_mut()[place].stopped_until = Some(self.now() + time);
        }
    }

    /// Leaves requests in a stopped target's ring, and then brings the PSN round to one of them.
    fn wrap(&self, direction: (usize, usize)) {
        let Some([(requester, _), (target, _)]) =
            self.ends(direction).filter(|&ends| self.is_by_memory(ends))
        else {
            return;
        };
        self.stop(target, LONGEST_STOP);
        self.post(direction, 12, true);
        if self.has_end(direction.0, direction.1) && self.model(direction, |it, _| it.room() >= 2) {
            self.allow_failures(direction.0);
            (self
                .model(direction, |it, random| it.wrap(12, random))
                .into_iter())
            .for_each(|it| self.post_request(direction, it));
            for _ in 0..40 {
                self.wire.lock().unwrap().now += Duration::from_micros(500);
                self.call(requester, Process::run_threads);
            }
        }
    }

    /// The target takes away the key, the QP's rights, or the QP.
    fn revoke(&self, direction: (usize, usize)) {
        if self.has_end(direction.0, 1 - direction.1) {
            let ([_, (place, qpn)], key) = (
                self.ends(direction).unwrap(),
                self.model(direction, |it, _| it.keys.remote),
            );
            let (mut attributes, way) = (Attributes::default(), self.below(3));
            self.allow_failures(direction.0);
            let revoke = |process: &mut Process| {
                let state =
                    process.locked(|it| it.engine().lane().qp(qpn).unwrap().attributes().state);
                attributes.state = State::Error;
                match way {
                    0 => process.deregister(key),
                    1 if state == State::ReadyToSend => {
                        process.modify(qpn, &attributes, AttributeMask::ACCESS_FLAGS)
                    }
                    _ => process.modify(qpn, &attributes, AttributeMask::STATE),
                }
            };
            let was_quiet = self.is_quiet.replace(true);
            self.call(place, revoke);
            self.is_quiet.set(was_quiet);
            self.model(direction, |it, _| it.revoke());
        }
    }

    /// Resets both QPs and connects them again. A stopped process goes on for this, before its threads
    /// have read what came meanwhile.
    fn reconnect(&self, index: usize) {
        let (ends, has_ends) = {
            let it = &self.connections.borrow()[index];
            (it.ends, it.has_ends)
        };
        if has_ends != [true; 2] || !ends.iter().all(|end| self.is_free(end.0)) {
            return;
        }
        let was_quiet = self.is_quiet.replace(true);
        let is_local = self.is_by_memory(ends);
        let may_be_cut = self.has_upsets && ends.iter().any(|end| PLACES[end.0].0 != 0);
        let is_lossless = self.faults.is_empty()
            && !may_be_cut
            && (is_local || self.wire.lock().unwrap().mishaps == 0);
        for (side, (place, qpn)) in ends.into_iter().enumerate() {
            self.lives.borrow_mut()[place].stopped_until = None;
            self.hear_departures(place);
            self.call(place, |process| {
                process.modify(qpn, &Attributes::default(), AttributeMask::STATE)
            });
            self.model((index, 1 - side), |it, _| it.revoke());
        }
        let mut attributes = Attributes::default();
        // Only a ring keeps a connection's packets from the next one that has the same PSNs. On it no
        // stop may cost a retry.
        let is_exact = is_local && is_lossless;
        let psn = if is_exact {
            Psn::new(0) - 9
        } else {
            Psn::new(self.random.borrow_mut().u32(..))
        };
        (attributes.timeout, attributes.retries) = if is_exact { (12, 0) } else { (14, 7) };
        (
            attributes.receive_psn,
            attributes.send_psn,
            attributes.mtu,
            attributes.access,
        ) = (psn, psn, Mtu::M256, Access::all());
        (
            attributes.rnr_retries,
            attributes.max_rd_atomic,
            attributes.max_dest_rd_atomic,
        ) = (7, 4, 4);
        attributes.rnr_timer = rxe_rs_packet::RnrTimer::new(14).unwrap();
        for (side, (place, qpn)) in ends.into_iter().enumerate() {
            let (peer, dest_qp) = ends[1 - side];
            let address = self.lives.borrow()[peer].card.address;
            self.call(place, |process| {
                let models = &mut self.connections.borrow_mut()[index].models;
                let [own, theirs] = models.get_disjoint_mut([side, 1 - side]).unwrap();
                (own.keys.local, own.keys.bulk[0]) =
                    (register(process, &own.local), register_bulk(process));
                theirs.keys = Keys {
                    remote: register(process, &theirs.remote),
                    receives: register(process, &theirs.receives),
                    bulk: [theirs.keys.bulk[0], own.keys.bulk[0]],
                    ..theirs.keys
                };
                process.connect(qpn, (address, dest_qp), attributes);
            });
        }
        let connection = &mut self.connections.borrow_mut()[index];
        for model in &mut connection.models {
            model.restart();
            model.is_lossless = is_lossless;
        }
        connection.is_connected = true;
        self.is_quiet.set(was_quiet);
    }

    fn hear_departures(&self, place: usize) {
        self.call(place, |process| {
            let unheard = std::mem::take(&mut self.lives.borrow_mut()[place].unheard);
            unheard.iter().for_each(|card| process.note_departure(card));
        });
    }

    fn kill(&self, place: usize) {
        let Some(mut process) = self.processes[place].take() else {
            return;
        };
        (self.totals.borrow_mut().iter_mut().zip(process.counts()))
            .for_each(|(total, count)| *total += count);
        self.cluster.iter().for_each(|it| it.leave(&process.card));
        let mut lives = self.lives.borrow_mut();
        lives
            .iter_mut()
            .for_each(|life| life.unheard.push(process.card.clone()));
        lives[place].is_dead = true;
        for connection in self.connections.borrow_mut().iter_mut() {
            for side in (0..2).filter(|&side| connection.ends[side].0 == place) {
                connection.has_ends[side] = false;
                connection.models[1 - side].revoke();
                connection.models[side].may_fail = true;
            }
        }
    }

    /// Another program takes the process's slot. The old one's memory stays where it was.
    fn exec(&self, place: usize) {
        self.kill(place);
        if self.calling.borrow().is_empty() {
            self.start(place);
        }
    }

    fn start(&self, place: usize) {
        let mut process = Process::start(
            self.started.replace(self.started.get() + 1),
            PLACES[place],
            &[self.faults, self.has_holds.then_some(HOLD).as_slice()].concat(),
            &self.wire,
        );
        if let Some(cluster) = &self.cluster {
            cluster.join(&mut process, PLACES[place].0, process::addresses());
        }
        let (card, cq) = (process.card.clone(), process.cq.clone());
        let life = Life {
            card: card.clone(),
            cq,
            is_dead: false,
            stopped_until: None,
            unheard: Vec::new(),
        };
        self.processes[place].replace(Some(process));
        let replaced = place..self.lives.borrow().len().min(place + 1);
        self.lives.borrow_mut().splice(replaced, [life]);
        let count = self.lives.borrow().len();
        let was_quiet = self.is_quiet.replace(true);
        for other in (0..count).filter(|&other| other != place && self.is_free(other)) {
            self.lives.borrow_mut()[other].stopped_until = None;
            self.hear_departures(other);
            let theirs = self.lives.borrow()[other].card.clone();
            self.call(other, |process| process.meet(&card));
            self.call(place, |process| process.meet(&theirs));
            for pair in PAIRS
                .into_iter()
                .filter(|pair| pair.contains(&place) && pair.contains(&other))
            {
                let ends =
                    pair.map(|end| (end, self.call(end, |it| it.create_qp(Service::Rc)).unwrap()));
                let models = [(); 2].map(|()| Model::new(self.below(2) == 0));
                self.connections.borrow_mut().push(Connection {
                    ends,
                    models,
                    has_ends: [true; 2],
                    is_connected: false,
                });
                let index = self.connections.borrow().len() - 1;
                self.reconnect(index);
            }
        }
        self.is_quiet.set(was_quiet);
    }

    /// The programs only post receives from here on, so the devices' own threads must finish every
    /// request, and then fall asleep.
    fn settle(&self) {
        let (places, count) = (0..PLACES.len(), self.connections.borrow().len());
        self.lives
            .borrow_mut()
            .iter_mut()
            .for_each(|life| life.stopped_until = None);
        places.clone().for_each(|place| self.hear_departures(place));
        places.clone().for_each(|place| self.release(place));
        let give_up = self.now() + Duration::from_secs(60);
        loop {
            for place in places.clone() {
                self.call(place, Process::run_threads)
                    .inspect(|()| self.take_completions(place));
            }
            for direction in (0..count).flat_map(|index| [(index, 0), (index, 1)]) {
                // The model limits the receives, since a QP in error would flush them for ever.
                self.post_receives(
                    direction,
                    self.model(direction, |it, _| usize::from(!it.is_finished())),
                );
            }
            let Some(next) = places
                .clone()
                .filter_map(|place| self.call(place, |it| it.next_wake())?)
                .min()
            else {
                break;
            };
            assert!(next < give_up, "the devices never rest");
            let now = self.now();
            self.wire.lock().unwrap().now = next.max(now + Duration::from_micros(10));
        }
        places
            .filter(|&place| self.is_free(place))
            .for_each(|place| self.take_completions(place));
        for (index, connection) in self.connections.borrow_mut().iter_mut().enumerate() {
            for (side, model) in connection.models.iter_mut().enumerate() {
                model.check_memory();
                assert!(
                    model.is_finished() || !connection.has_ends[side],
                    "side {side} of connection {index} hangs"
                );
            }
        }
    }
}

fn register(process: &mut Process, words: &[AtomicU64]) -> rxe_rs_packet::Key {
    // SAFETY: the world keeps every connection's words until its processes have gone.
    unsafe {
        process.register(
            words.as_ptr().expose_provenance(),
            size_of_val(words) as u64,
        )
    }
}

fn register_bulk(process: &mut Process) -> rxe_rs_packet::Key {
    // SAFETY: nothing is mapped there.
    unsafe { process.register(UNMAPPED, 1 << 31) }
}
