use loom::sync::{Arc, Condvar, Mutex};

use super::*;

fn taken_over(now: Instant) -> Policy {
    let mut policy = Policy::new(now);
    (0..POLLS_TO_TAKE_OVER).for_each(|_| policy.handle_poll(now));
    assert!(policy.is_standing_by() && policy.take_wake());
    policy
}

#[test]
fn polls_between_events_are_no_busy_polling() {
    let now = Instant::now();
    let mut policy = Policy::new(now);
    for _ in 0..100 {
        (1..POLLS_TO_TAKE_OVER).for_each(|_| policy.handle_poll(now));
        policy.restart_count();
    }
    assert_eq!(policy.choose_sleep(now, || None), Sleep::Watch(None));
    assert!(!policy.take_wake());
}

#[test]
fn arming_gives_the_link_back_to_the_thread() {
    let now = Instant::now();
    let mut policy = taken_over(now);
    assert_eq!(policy.choose_sleep(now, || None), Sleep::StandBy);
    policy.hand_back();
    assert!(policy.take_wake());
    assert_eq!(policy.choose_sleep(now, || None), Sleep::Watch(None));
}

#[test]
fn lone_post_leaves_at_once_and_a_burst_together() {
    let now = Instant::now();
    let mut policy = taken_over(now);
    let mut post = |count| {
        let plans = Vec::from_iter((0..count).map(|_| policy.handle_post(now)));
        policy.handle_poll(now);
        plans
    };
    assert_eq!(post(2), [Post::Send, Post::Defer]);
    let burst = post(BATCHED_POSTS + 1);
    assert_eq!(
        (burst[0], burst[BATCHED_POSTS as usize]),
        (Post::Send, Post::DriveFirst)
    );
    assert_eq!(post(1), [Post::Defer]);
    assert_eq!(post(1), [Post::Send]);
}

#[test]
fn poller_that_leaves_work_waits_longer_each_time_to_take_over() {
    let mut now = Instant::now();
    let mut policy = taken_over(now);
    let mut wait_after = |ticks| {
        policy.handle_poller_gone(PollerGone(ticks), true, now);
        let gone = now;
        (0..POLLS_TO_TAKE_OVER).for_each(|_| policy.handle_poll(now));
        while !policy.is_standing_by() {
            now += TICK;
            policy.handle_poll(now);
        }
        (now - gone).as_millis()
    };
    assert_eq!(
        [0; 10].map(&mut wait_after),
        [2, 4, 8, 16, 32, 64, 128, 256, 512, 512]
    );
    assert_eq!([STEADY_TICKS, 0].map(wait_after), [0, 2]);
}

#[test]
fn thread_spins_only_just_after_a_stream() {
    let now = Instant::now();
    let mut policy = Policy::new(now);
    policy.handle_stream(now);
    assert_eq!(policy.choose_sleep(now + SPIN / 2, || None), Sleep::Spin);
    assert_eq!(policy.choose_sleep(now + SPIN, || None), Sleep::Watch(None));
}

/// A lane, reduced to when its work is due, with a progress thread in virtual time.
struct Simulation {
    now: Instant,
    policy: Policy,
    ticks: Ticks,
    sleep: Sleep,
    slept_at: Instant,
    due: Vec<Instant>,
}

impl Simulation {
    const STEP: Duration = Duration::from_micros(20);

    fn drive(&mut self) -> bool {
        let before = self.due.len();
        self.due.retain(|&at| at > self.now);
        self.due.len() != before
    }

    fn leave(&mut self) {
        self.policy
            .handle_deadline(|| self.due.iter().copied().min());
    }

    fn post(&mut self, timeout: Duration) {
        self.due.extend([self.now, self.now + timeout]);
        if self.policy.handle_post(self.now) == Post::Send {
            self.drive();
            self.leave();
        }
    }

    fn poll(&mut self) {
        self.policy.handle_poll(self.now);
        self.drive();
        self.leave();
    }

    fn run_thread(&mut self) {
        let was_woken = self.policy.take_wake();
        let timeout = self.sleep.timeout(self.slept_at);
        if !was_woken && timeout.is_none_or(|timeout| self.now < self.slept_at + timeout) {
            return;
        }
        let is_tick = self.sleep == Sleep::StandBy && !was_woken;
        let gone = is_tick.then(|| self.ticks.tick(self.policy.polls()));
        self.slept_at = self.now;
        if matches!(gone, Some(None)) {
            return;
        }
        let had_work = self.drive();
        if let Some(gone) = gone.flatten() {
            self.policy.handle_poller_gone(gone, had_work, self.now);
        }
        self.sleep = (self.policy).choose_sleep(self.now, || self.due.iter().copied().min());
        self.ticks.polls = self.policy.polls();
    }
}

#[test]
fn whatever_the_program_does_no_work_waits_over_two_ticks_and_an_idle_thread_sleeps() {
    let seeds = std::env::var("SEEDS").map_or(200, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (mut random, now) = (fastrand::Rng::with_seed(seed), Instant::now());
        let mut lane = Simulation {
            now,
            policy: Policy::new(now),
            ticks: Ticks::default(),
            sleep: Sleep::Spin,
            slept_at: now,
            due: Vec::new(),
        };
        for phase in (0..30).rev() {
            // The program polls, polls and posts, waits for events, posts once, or is away.
            let (habit, steps) = if phase == 0 {
                (4, 1000)
            } else {
                (random.u8(..5), random.u32(..300))
            };
            for step in 0..steps {
                let timeout = Duration::from_micros(random.u64(..10_000));
                match habit {
                    0 => lane.poll(),
                    1 if random.bool() => lane.post(timeout),
                    2 if random.u8(..8) == 0 => lane.policy.hand_back(),
                    1 | 2 => lane.poll(),
                    3 if step == 0 => lane.post(timeout),
                    _ => {}
                }
                lane.run_thread();
                lane.now += Simulation::STEP;
                let is_late = |&at: &Instant| lane.now > at + 2 * (TICK + Simulation::STEP);
                assert!(
                    !lane.due.iter().any(is_late),
                    "seed {seed}: {:?}",
                    lane.policy
                );
            }
        }
        assert_eq!(lane.sleep, Sleep::Watch(None), "seed {seed}");
    }
}

/// As in `Driver`, the doorbell rings only after the lock has gone. A lost wake-up is a deadlock.
#[test]
fn work_left_by_the_program_wakes_the_thread_in_every_order() {
    for has_taken_over in [false, true] {
        loom::model(move || {
            let now = Instant::now();
            let policy = if has_taken_over {
                taken_over(now)
            } else {
                Policy::new(now)
            };
            let shared = Arc::new((
                Mutex::new((policy, None)),
                Mutex::new(false),
                Condvar::new(),
            ));
            let programs = shared.clone();
            let program = loom::thread::spawn(move || {
                let (lane, has_rung, doorbell) = &*programs;
                for arms in [true, false] {
                    let mut lane = lane.lock().unwrap();
                    let (policy, due) = &mut *lane;
                    match arms {
                        true => policy.hand_back(),
                        false => policy.handle_deadline(|| Some(*due.insert(now))),
                    }
                    let must_wake = policy.take_wake();
                    drop(lane);
                    if must_wake {
                        *has_rung.lock().unwrap() = true;
                        doorbell.notify_one();
                    }
                }
            });
            let (lane, has_rung, doorbell) = &*shared;
            let choose = || {
                let (policy, due) = &mut *lane.lock().unwrap();
                policy.choose_sleep(now, || *due)
            };
            // The tick is left out, so that only the doorbell can end a sleep.
            while choose() != Sleep::Watch(Some(now)) {
                let mut has_rung = has_rung.lock().unwrap();
                while !std::mem::take(&mut *has_rung) {
                    has_rung = doorbell.wait(has_rung).unwrap();
                }
            }
            program.join().unwrap();
        });
    }
}
