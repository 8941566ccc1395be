//! The policy under any program: in virtual time with seeds, and under loom.

use loom::sync::{Arc, Condvar, Mutex};

use super::tests::taken_over;
use super::*;

const STEP: Duration = Duration::from_micros(20);

/// A lane, reduced to when its work is due, and the calls that `Driver` makes.
struct Simulation {
    now: Instant,
    policy: Policy,
    due: Vec<Instant>,
    /// When the oldest packet on the link came.
    arrival: Option<Instant>,
    is_writable: bool,
    alarm: Option<Instant>,
    is_thread_awake: bool,
}

impl Simulation {
    fn deadline(&self) -> impl FnOnce() -> Option<Instant> + use<> {
        let first = self.due.iter().copied().min();
        move || first
    }

    fn transmit(&mut self) {
        self.due.retain(|&at| at > self.now);
    }

    fn look(&mut self) -> Found {
        let has_packet = self.arrival.take().is_some();
        Found {
            input: if has_packet { Input::Some } else { Input::None },
            has_completed: has_packet,
            has_write: has_packet && self.is_writable,
            messages: 2 * u64::from(has_packet),
            expects_writes: self.is_writable,
            ..Found::default()
        }
    }

    fn send(&mut self) {
        self.transmit();
        self.policy.handle_deadline(self.now, self.deadline());
    }

    fn drive(&mut self) -> Found {
        let found = self.look();
        self.policy.handle_input(found, self.now);
        self.send();
        found
    }

    fn post(&mut self, timeout: Duration) {
        self.due.extend([self.now, self.now + timeout]);
        if self.policy.join_batch() {
            return;
        }
        match self.policy.handle_post(self.now) {
            Post::Send => self.send(),
            Post::DriveFirst => _ = self.drive(),
            Post::Defer => {}
        }
    }

    fn poll(&mut self) {
        self.policy.handle_poll(self.now);
        let found = self.drive();
        self.policy.end_poll(found, self.now);
        if found.has_completed && self.policy.awaits_step_away() {
            self.policy.step_away();
        }
    }

    fn hand_back(&mut self) {
        self.policy.hand_back();
        self.send();
    }

    /// Returns whether the program is asleep on the link.
    fn begin_sleep(&mut self) -> bool {
        if self.policy.begin_wait(self.now) {
            self.drive();
        }
        self.policy.fall_asleep(self.now, self.deadline())
    }

    fn end_sleep(&mut self) {
        self.policy.wake_up(self.now);
        if self.policy.holder() == Holder::Loop {
            self.drive();
        }
    }

    fn take_orders(&mut self) {
        let orders = self.policy.take_orders();
        self.alarm = orders.alarm.or(self.alarm);
        self.is_thread_awake |= orders.wake;
    }

    fn run_thread(&mut self) {
        self.take_orders();
        let has_rung = self.alarm.take_if(|at| *at <= self.now).is_some();
        let sees_packet = self.arrival.is_some() && self.policy.thread_watches();
        if self.is_thread_awake || has_rung || sees_packet {
            let (found, is_due) = (self.look(), self.due.iter().any(|&at| at <= self.now));
            (self.policy).handle_thread_wake(found, is_due || found.has_completed, self.now);
            self.policy.handle_input(found, self.now);
            self.transmit();
            self.is_thread_awake = !self.policy.thread_sleeps(false, self.now, self.deadline());
            self.take_orders();
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    Polls,
    PollsAndPosts,
    PostsInBursts,
    Arms,
    WaitsForEvents,
    PostsOnce,
    IsAway,
}

fn simulate(seed: u64) {
    use Habit::*;
    let (mut random, now) = (fastrand::Rng::with_seed(seed), Instant::now());
    let mut lane = Simulation {
        now,
        policy: Policy::new(now),
        due: Vec::new(),
        arrival: None,
        is_writable: random.bool(),
        alarm: None,
        is_thread_awake: true,
    };
    let habits = [
        Polls,
        PollsAndPosts,
        PostsInBursts,
        Arms,
        WaitsForEvents,
        PostsOnce,
        IsAway,
    ];
    let mut phases = Vec::from_iter((0..30).map(|_| {
        let packets_per_256_steps = random.choice([0, 1, 100]).unwrap();
        (
            random.choice(habits).unwrap(),
            random.u32(..300),
            packets_per_256_steps,
        )
    }));
    phases.push((IsAway, 6000, 0));
    for (habit, steps, packets) in phases {
        let mut is_asleep = false;
        for step in 0..steps {
            if random.u8(..) < packets {
                lane.arrival.get_or_insert(lane.now);
            }
            let timeout = Duration::from_micros(random.u64(..10_000));
            match habit {
                WaitsForEvents if is_asleep => {
                    is_asleep = lane.arrival.is_none();
                    (!is_asleep).then(|| lane.end_sleep());
                }
                WaitsForEvents | PollsAndPosts if random.bool() => lane.post(timeout),
                WaitsForEvents => is_asleep = lane.begin_sleep(),
                PostsInBursts if random.u8(..20) != 0 => lane.post(timeout),
                Arms if random.u8(..8) == 0 => lane.hand_back(),
                Polls | PollsAndPosts | PostsInBursts | Arms => lane.poll(),
                PostsOnce if step == 0 => lane.post(timeout),
                PostsOnce | IsAway => {}
            }
            lane.run_thread();
            lane.now += STEP;
            let mut waiting = lane.due.iter().chain(&lane.arrival);
            assert!(
                waiting.all(|&since| lane.now <= since + 2 * (LEASE + STEP)),
                "seed {seed}: {:?}",
                lane.policy
            );
        }
        is_asleep.then(|| lane.end_sleep());
    }
    assert_eq!(
        (lane.is_thread_awake, lane.alarm, lane.policy.holder()),
        (false, None, Holder::Thread),
        "seed {seed}"
    );
}

#[test]
fn whatever_the_program_does_no_work_waits_over_two_leases_and_an_idle_thread_sleeps() {
    (0..std::env::var("SEEDS").map_or(200, |seeds| seeds.parse().unwrap())).for_each(simulate);
}

/// As in `Driver`, the doorbell rings only after the lock has gone. A lost wake-up is a deadlock.
#[test]
fn work_left_by_the_program_wakes_the_thread_in_every_order() {
    for start in [Policy::new, taken_over] {
        loom::model(move || {
            let now = Instant::now();
            let lane = Mutex::new((start(now), None));
            let shared = Arc::new((lane, Mutex::new(false), Condvar::new()));
            let programs = shared.clone();
            let program = loom::thread::spawn(move || {
                let (lane, has_rung, doorbell) = &*programs;
                for arms in [true, false] {
                    let mut lane = lane.lock().unwrap();
                    let (policy, due) = &mut *lane;
                    match arms {
                        true => policy.hand_back(),
                        false => *due = Some(now),
                    }
                    policy.handle_deadline(now, || *due);
                    let must_wake = policy.take_orders().wake;
                    drop(lane);
                    if must_wake {
                        *has_rung.lock().unwrap() = true;
                        doorbell.notify_one();
                    }
                }
            });
            let (lane, has_rung, doorbell) = &*shared;
            let sleeps = || {
                let (policy, due) = &mut *lane.lock().unwrap();
                policy.handle_thread_wake(Found::default(), false, now);
                policy.thread_sleeps(false, now, || *due)
            };
            // The alarm is left out, so that only the doorbell can end a sleep.
            while sleeps() {
                let mut has_rung = has_rung.lock().unwrap();
                while !std::mem::take(&mut *has_rung) {
                    has_rung = doorbell.wait(has_rung).unwrap();
                }
            }
            program.join().unwrap();
        });
    }
}
