//! The data path with no socket and no clock.

mod network;

use std::time::{Duration, Instant};

use rxe_rs_packet::{Qpn, Service};
use rxe_rs_transport::{Completion, Counter, Status};

use network::{DEPTH, Node, Sent, address, pair};

fn nodes() -> (Instant, Node, Node) {
    let now = Instant::now();
    (now, Node::new(1, now), Node::new(2, now))
}

fn of(qpn: Qpn, all: &[Completion]) -> impl Iterator<Item = &Completion> {
    all.iter().filter(move |completion| completion.qpn == qpn)
}

#[test]
fn under_loss_and_beside_dead_peers_each_message_arrives_once_and_in_order() {
    let seeds = std::env::var("SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let ((mut now, mut a, mut b), mut random) = (nodes(), fastrand::Rng::with_seed(seed));
        let mut dead = Vec::new();
        for host in 10..random.u8(10..20) {
            let qpn = a.create(Service::Rc);
            a.connect(qpn, address(host), qpn);
            a.send(qpn, 0..DEPTH);
            dead.push(qpn);
        }
        let mut healthy = Vec::new();
        for _ in 0..random.u8(1..20) {
            let ((near, far), count) = (pair(&mut a, &mut b, Service::Rc), random.u32(1..=DEPTH));
            b.expect(far, count);
            a.send(near, 0..count);
            healthy.push((near, far, count));
        }
        let (loss, mut flying) = (random.u8(..5), Vec::<(Instant, Sent)>::new());
        loop {
            for packet in [a.run(now), b.run(now)].concat() {
                let copies = if random.u8(..100) < loss {
                    random.choice([0, 0, 2]).unwrap()
                } else {
                    1
                };
                let at = now + Duration::from_micros(if random.u8(..50) == 0 { 200 } else { 50 });
                flying.extend(std::iter::repeat_n((at, packet), copies));
            }
            let is_ready = [&a, &b]
                .iter()
                .any(|node| node.lane.qps.is_ready() || node.lane.qps.owe_acks());
            let timers = [
                is_ready.then_some(now),
                a.lane.deadline(),
                b.lane.deadline(),
            ];
            let Some(next) = flying
                .iter()
                .map(|it| it.0)
                .chain(timers.into_iter().flatten())
                .min()
            else {
                break;
            };
            now = now.max(next);
            for node in [&mut a, &mut b] {
                let own = node.address;
                node.lane.resources.ledger.now = now;
                node.receive(
                    flying
                        .extract_if(.., |(at, (to, _))| *at <= now && to.destination == own)
                        .map(|it| it.1),
                );
            }
            flying.retain(|(at, _)| *at > now);
        }

        let (sent, received) = (a.poll(), b.poll());
        for (near, far, count) in healthy {
            let done = Vec::from_iter(of(near, &sent).map(|it| (it.id as u32, it.status)));
            assert_eq!(
                done,
                Vec::from_iter((0..count).map(|id| (id, Status::Success))),
                "seed {seed}"
            );
            assert!(
                of(far, &received)
                    .map(|it| it.immediate)
                    .eq((0..count).map(Some)),
                "seed {seed}"
            );
        }
        for qpn in dead {
            let first = of(qpn, &sent).next().map(|it| it.status);
            assert_eq!(
                (first, of(qpn, &sent).count()),
                (Some(Status::RetryExceeded), DEPTH as usize),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn qp_that_waits_for_the_window_still_probes_for_its_lost_tail() {
    let (now, mut a, mut b) = nodes();
    let (near, far) = pair(&mut a, &mut b, Service::Rc);
    // A probe's delay needs a measured round trip.
    b.expect(far, 1);
    a.send(near, 0..1);
    b.receive(a.run(now));
    a.receive(b.run(now));
    a.send(near, 0..60);
    while !a.run(now).is_empty() {}
    assert!(a.lane.qps.is_congested());

    assert_eq!(a.run(a.lane.deadline().unwrap()).len(), 1);
    assert_eq!(a.count(Counter::TailProbe), 1);
}

#[test]
fn packet_that_waits_for_a_receive_delays_no_other_qp_and_is_dropped_in_time() {
    let (now, mut a, mut b) = nodes();
    let [(outrun, slow), (healthy, quick)] = [(); 2].map(|()| pair(&mut a, &mut b, Service::Uc));
    b.expect(slow, 1);
    b.expect(quick, 1);
    for (qpn, count) in [(outrun, 3), (healthy, 1)] {
        a.send(qpn, 0..count);
        b.receive(a.run(now));
    }
    let arrived =
        |b: &Node| Vec::from_iter(b.poll().iter().map(|it| (it.qpn, it.immediate.unwrap())));
    assert_eq!(arrived(&b), [(slow, 0), (quick, 0)]);
    b.expect(slow, 1);
    assert_eq!(arrived(&b), [(slow, 1)]);

    b.run(b.lane.deadline().unwrap());
    b.expect(slow, 1);
    assert_eq!((arrived(&b), b.lane.deadline()), (vec![], None));
}

#[test]
fn completions_of_a_destroyed_qp_vanish_and_leave_their_room() {
    let (now, mut a, mut b) = nodes();
    let [kept, destroyed] = [(); 2].map(|()| pair(&mut a, &mut b, Service::Uc).0);
    a.cq.resize(7, 7).unwrap();
    for (qpn, ids) in [(kept, 0..1), (destroyed, 0..5), (kept, 1..2)] {
        a.send(qpn, ids);
        a.run(now);
    }
    a.lane.remove_qp(destroyed);
    a.cq.forget(destroyed);
    a.send(kept, 2..7);
    a.run(now);
    assert!(
        a.poll()
            .iter()
            .map(|it| (it.qpn, it.id))
            .eq((0..7).map(|id| (kept, id)))
    );
}

#[test]
fn only_a_peer_that_has_yet_to_read_the_request_spends_no_retries() {
    let (now, mut a, mut b) = nodes();
    let (near, _) = pair(&mut a, &mut b, Service::Rc);
    a.send(near, 0..1);
    a.run(now);
    let mut run_while_unread = |unread| {
        a.lane.resources.link.unread = Some(unread);
        a.run(a.lane.deadline().unwrap());
        (
            a.poll().first().map(|it| it.status),
            a.count(Counter::Retransmit),
        )
    };
    assert!((1..100).all(|written| run_while_unread(0..written) == (None, 0)));
    // Now the peer reads, and other QPs keep its ring from ever being empty.
    let end = (100..200).find_map(|read| run_while_unread(read..read + 1).0);
    assert_eq!(end, Some(Status::RetryExceeded));
}
