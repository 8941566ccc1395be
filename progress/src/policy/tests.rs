//! Single rules of the policy. `simulation` checks them together.

use super::*;

const STEP: Duration = Duration::from_micros(10);

pub(super) fn taken_over(now: Instant) -> Policy {
    let mut policy = Policy::new(now);
    (0..POLLS_TO_TAKE_OVER).for_each(|_| policy.handle_poll(now));
    assert!(policy.holder() == Holder::Poller && !policy.thread_watches());
    policy
}

fn message() -> Found {
    Found {
        input: Input::Some,
        has_completed: true,
        messages: 1,
        owes_acks: true,
        ..Found::default()
    }
}

fn write() -> Found {
    Found {
        input: Input::Some,
        has_write: true,
        expects_writes: true,
        ..Found::default()
    }
}

#[test]
fn polls_between_events_are_no_busy_polling() {
    let now = Instant::now();
    let mut policy = Policy::new(now);
    for _ in 0..100 {
        (1..POLLS_TO_TAKE_OVER).for_each(|_| policy.handle_poll(now));
        policy.restart_count();
    }
    assert_eq!(policy.holder(), Holder::Thread);
    assert_eq!(policy.take_orders(), Orders::default());
}

#[test]
fn lone_posts_leave_at_once_and_a_burst_together() {
    let now = Instant::now();
    let mut policy = taken_over(now);
    let mut post = |count| {
        let plans = Vec::from_iter((0..count).map(|_| policy.handle_post(now)));
        policy.handle_poll(now);
        plans
    };
    assert_eq!(post(2), [Post::Send; 2]);
    let burst = post(posts::BATCHED_POSTS + 1);
    assert_eq!(
        [0, posts::BURST, posts::BATCHED_POSTS].map(|place| burst[place as usize]),
        [Post::Send, Post::Defer, Post::DriveFirst]
    );
    assert_eq!(post(1), [Post::Defer]);
    assert_eq!(post(1), [Post::Send]);
}

#[test]
fn most_posts_of_a_burst_need_no_clock_and_its_batches_stay_the_same() {
    let now = Instant::now();
    let mut policy = taken_over(now);
    let plans = Vec::from_iter(
        (0..=2 * posts::BATCHED_POSTS)
            .map(|_| (!policy.join_batch()).then(|| policy.handle_post(now))),
    );
    assert!(plans.iter().flatten().count() < plans.len() / 4);
    let drives = (0..)
        .zip(&plans)
        .filter(|(_, plan)| **plan == Some(Post::DriveFirst));
    assert_eq!(
        Vec::from_iter(drives.map(|(place, _)| place)),
        [posts::BATCHED_POSTS, 2 * posts::BATCHED_POSTS]
    );
}

#[test]
fn awaited_post_ends_its_batch_and_the_next_is_a_whole_one() {
    let now = Instant::now();
    let mut policy = taken_over(now);
    policy.handle_post(now);
    assert!(!policy.end_batch(), "a lone post has left already");
    (0..40).for_each(|_| _ = policy.handle_post(now));
    assert!(policy.end_batch());
    assert!((0..posts::BATCHED_POSTS).all(|_| policy.handle_post(now) == Post::Defer));
    assert_eq!(policy.handle_post(now), Post::DriveFirst);
}

#[test]
fn slow_sending_hides_no_burst_but_a_slow_program_makes_none() {
    let is_batched = |sending, pause| {
        let mut now = Instant::now();
        let mut policy = taken_over(now);
        let plans = (0..3 * posts::BURST).map(|_| {
            let plan = policy.handle_post(now);
            if plan != Post::Defer {
                now += Duration::from_micros(sending);
                policy.end_post(|| now);
            }
            now += Duration::from_micros(pause);
            plan
        });
        Vec::from_iter(plans).ends_with(&[Post::Defer])
    };
    assert!(is_batched(400, 1));
    assert!(!is_batched(1, 100));
}

#[test]
fn posts_of_a_program_that_never_polls_all_leave_at_once() {
    let now = Instant::now();
    let mut policy = Policy::new(now);
    assert!((0..1000).all(|_| policy.handle_post(now) == Post::Send));
}

#[test]
fn last_answer_of_an_event_loop_takes_the_others_with_it() {
    let now = Instant::now();
    let mut policy = Policy::new(now);
    assert!(policy.begin_wait(now));
    (0..3).for_each(|_| _ = policy.handle_input(message(), now));
    let plans = [(); 3].map(|()| policy.handle_post(now));
    assert_eq!(plans, [Post::Defer, Post::Defer, Post::Send]);
}

#[test]
fn ack_waits_only_for_a_program_that_has_answered_quickly() {
    let mut now = Instant::now();
    let mut policy = Policy::new(now);
    let mut exchange = |delay| {
        let waits = policy.handle_input(message(), now);
        now += delay;
        policy.handle_post(now);
        waits
    };
    assert_eq!(
        [STEP; 5].map(&mut exchange),
        [false, false, false, false, true]
    );
    assert_eq!([LEASE, STEP].map(exchange), [true, false]);
}

#[test]
fn thread_watches_for_writes_from_a_completion_until_the_polling_goes_on() {
    let now = Instant::now();
    let mut policy = taken_over(now);
    policy.handle_input(write(), now);
    assert!(policy.awaits_step_away());
    policy.step_away();
    for _ in 0..POLLS_TO_RETURN {
        assert!(policy.thread_watches());
        policy.handle_poll(now);
    }
    assert!(!policy.thread_watches());
}

#[test]
fn poller_for_which_the_thread_wakes_in_vain_is_trusted_until_it_misses_a_write() {
    let now = Instant::now();
    let mut policy = taken_over(now);
    policy.step_away();
    (0..NEEDLESS_WAKES).for_each(|_| policy.handle_thread_wake(Found::default(), false, now));
    assert!(!policy.doubts_poller(write()));
    policy.handle_thread_wake(write(), true, now + LEASE);
    assert!(policy.doubts_poller(write()));
}

#[test]
fn poller_that_leaves_work_waits_longer_each_time_to_take_over() {
    let mut now = Instant::now();
    let mut policy = taken_over(now);
    let mut wait_after = |leases| {
        for _ in 0..leases {
            now += LEASE * 3 / 4;
            policy.handle_poll(now);
        }
        now += LEASE;
        policy.handle_thread_wake(message(), true, now);
        let gone = now;
        while policy.holder() != Holder::Poller {
            now += STEP;
            policy.handle_poll(now);
        }
        (now - gone).as_millis()
    };
    assert_eq!(
        [0; 10].map(&mut wait_after),
        [2, 4, 8, 16, 32, 64, 128, 256, 512, 512]
    );
    assert_eq!([STEADY_RENEWALS, 0].map(wait_after), [0, 2]);
}

#[test]
fn thread_spins_only_just_after_a_stream() {
    let now = Instant::now();
    let mut policy = Policy::new(now);
    policy.handle_stream(now);
    assert!(!policy.thread_sleeps(false, now + SPIN / 2, || None));
    assert!(policy.thread_sleeps(false, now + SPIN, || None));
}

#[test]
fn waiting_thread_spins_just_after_a_stream() {
    let now = Instant::now();
    let mut policy = Policy::new(now);
    assert!(policy.begin_wait(now) && !policy.loop_spins(now));
    policy.handle_stream(now);
    assert!(policy.loop_spins(now + SPIN / 2) && !policy.loop_spins(now + SPIN));
}

#[test]
fn event_loop_spins_only_where_that_pays() {
    let spins_in_10_000 = |wait: Duration| {
        let mut now = Instant::now();
        let mut policy = Policy::new(now);
        let spins = |_: &u32| {
            let has_spun = policy.begin_wait(now) && policy.loop_spins(now);
            now += wait;
            policy.end_wait(now);
            has_spun
        };
        (0..10_000).filter(spins).count()
    };
    assert_eq!(spins_in_10_000(STEP), 9999);
    assert!(spins_in_10_000(SPIN * 3 / 4) < 1500);
    assert!(spins_in_10_000(SPIN * 3 / 2) < 100);
    assert_eq!(spins_in_10_000(LEASE), 0);
}
