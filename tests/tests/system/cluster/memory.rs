//! Rings and direct access between a cluster's hosts, which must behave as the wire does.

use rustix::process::{Pid, kill_process};
use rxe_rs_tests::{Cluster, Machine, Pair, RENDEZVOUS_PORT, Signal, Suite, counters, wait_until};

pub fn register(suite: &mut Suite) {
    suite.add_each(["rc", "uc", "ud"], carries_verified_data_past_the_interface);
    suite.add_each(["udp", "ring"], either_side_can_ask_for_less);
    suite.add_each(
        [
            "rxe-rs fabric cut node1 node2",
            "rxe-rs fabric cut node2 node1 --one-way",
            "rxe-rs fabric down node2",
            "ip link set eth0 down",
        ],
        broken_link_ends_direct_access_and_spends_retries,
    );
    if cfg!(target_arch = "x86_64") {
        suite.add_each(["kill node2", "down node2"], writes_through_a_view_end);
    }
    suite.add(stopped_peer_is_waited_for_until_the_link_is_cut);
    suite.add(writer_that_is_stopped_during_a_cut_obeys_it);
    suite.add(shape_and_heal_leave_data_whole);
    suite.add(restarted_peer_is_reached_again);
}

fn count(cluster: &Cluster, node: usize, name: &str) -> u64 {
    counters::read(&cluster.node(node), &format!("hw_counters/{name}"))
}

fn verify(cluster: &Cluster, [server, client]: [&str; 2]) -> Pair {
    let (client, [one, two]) = (
        format!("{client} 10.47.91.2"),
        [1, 2].map(|it| cluster.node(it)),
    );
    Pair::start(&two, server, RENDEZVOUS_PORT, &one, &client)
}

fn carries_verified_data_past_the_interface(service: &str) {
    let (cluster, line) = (Cluster::start(""), format!("verify -c {service}"));
    verify(&cluster, [&line; 2])
        .succeed()
        .assert_prints("verified");
    let count = |node, name| count(&cluster, node, name);
    assert!(count(1, "sent_pkts") > 20);
    assert_eq!(count(1, "direct_requests") != 0, service == "rc");
    for (from, to) in [(1, 2), (2, 1)] {
        assert_eq!(count(from, "local_link_pkts"), count(from, "sent_pkts"));
        // A window's ACKs or credits may still have been on their way when their receiver ended.
        let unheard = count(from, "sent_pkts").abs_diff(count(to, "rcvd_pkts"));
        assert!(
            unheard <= 16,
            "{unheard} packets of node{from} are not counted"
        );
    }
}

fn either_side_can_ask_for_less(link: &str) {
    let (cluster, less) = (
        Cluster::start(""),
        format!("rxe-rs run --local-link {link} verify"),
    );
    for sides in [[&*less, "verify"], ["verify", &*less]] {
        verify(&cluster, sides).succeed().assert_prints("verified");
    }
    assert_eq!(count(&cluster, 1, "direct_requests"), 0);
    assert_eq!(count(&cluster, 1, "local_link_pkts") != 0, link == "ring");
}

/// node1 writes to node2 by direct access, and gives up within a second once nothing answers.
fn start_writer(cluster: &Cluster) -> Pair {
    let pair = cluster.start_pair([2, 1], "ib_write_bw -F -D 100 -u 12 -s 1048576 -t 2");
    await_direct_access(cluster);
    pair
}

fn await_direct_access(cluster: &Cluster) {
    let before = count(cluster, 1, "direct_requests");
    wait_until("data flows", || {
        count(cluster, 1, "direct_requests") > before + 10
    });
}

fn assert_gives_up(pair: Pair) {
    let client = pair.client.finish();
    assert!(client.stderr.contains("Failed status 12"), "{client}");
}

fn broken_link_ends_direct_access_and_spends_retries(command: &str) {
    let cluster = Cluster::start("");
    let pair = start_writer(&cluster);
    cluster.node(2).run(command).assert_success();
    assert_gives_up(pair);
}

fn writes_through_a_view_end(order: &str) {
    let cluster = Cluster::start("");
    let line = "sh -c 'truncate -s 4M /dev/shm/buffer$$ && \
                exec ib_write_bw -F -D 100 -u 12 -s 1048576 -t 2 --mmap=/dev/shm/buffer$$ $@' sh";
    let pair = cluster.start_pair([2, 1], line);
    wait_until("the writer has mapped both buffers", || {
        let mappings = cluster.node(1).run("sh -c 'cat /proc/[0-9]*/maps'");
        mappings.stdout.matches("/dev/shm/buffer").count() == 3
    });
    cluster.order(&format!("fabric {order}"));
    assert_gives_up(pair);
}

fn signal_the_program_of(cluster: &Cluster, host: &str, signal: Signal) {
    let report = cluster
        .outside
        .run("rxe-rs --cluster lab stats --json")
        .json();
    let mut processes = report["processes"].as_array().unwrap().iter();
    let pid = processes.find(|it| it["host"] == host).unwrap()["pid"].as_i64();
    kill_process(Pid::from_raw(pid.unwrap() as i32).unwrap(), signal).unwrap();
}

fn stopped_peer_is_waited_for_until_the_link_is_cut() {
    let cluster = Cluster::start("");
    let pair = start_writer(&cluster);
    signal_the_program_of(&cluster, "node2", Signal::STOP);
    await_direct_access(&cluster);
    // A shape ends direct access, and the packets then lie unread. Each look at a stopped process
    // takes half a second, so these outlast the writer's retries.
    cluster.order("fabric shape node1 node2 --delay 1us");
    for _ in 0..2 {
        cluster
            .order("why")
            .assert_prints("on node2: it is stopped");
    }
    assert!(!pair.client.stderr().contains("Failed"));
    cluster.order("fabric cut node1 node2");
    assert_gives_up(pair);
}

fn writer_that_is_stopped_during_a_cut_obeys_it() {
    let cluster = Cluster::start("");
    let pair = start_writer(&cluster);
    signal_the_program_of(&cluster, "node1", Signal::STOP);
    cluster.order("fabric cut node1 node2");
    let before = count(&cluster, 1, "direct_requests");
    signal_the_program_of(&cluster, "node1", Signal::CONT);
    assert_gives_up(pair);
    // The stop may have come between a copy and its counting, or before a turn's counts were shown.
    assert!(count(&cluster, 1, "direct_requests") <= before + 2);
}

fn shape_and_heal_leave_data_whole() {
    let cluster = Cluster::start("");
    let mut pair = verify(&cluster, ["verify -b 1000000 -m 1024 -u 15"; 2]);
    let mut await_more = |name, more| {
        let before = count(&cluster, 1, name);
        (pair.client).wait_until(name, |_| count(&cluster, 1, name) >= before + more);
    };
    for _ in 0..3 {
        await_more("direct_requests", 5);
        cluster.order("fabric shape node1 node2 --loss 2% --delay 100us");
        await_more("injected_drops", 2);
        cluster.order("fabric heal");
        await_more("direct_requests", 5);
        cluster.order("fabric cut node2 node1 --one-way");
        cluster.order("fabric heal");
    }
    await_more("direct_requests", 5);
    assert!(!pair.is_over(), "{}", pair.client.stop());
}

/// The server's lane has called the first client's slot, which the second client then takes.
fn restarted_peer_is_reached_again() {
    let cluster = Cluster::start("");
    let _server = cluster.node(2).spawn("rping -s -P");
    cluster.order("wait node2:7174");
    for _ in 0..3 {
        let before = count(&cluster, 2, "local_link_pkts");
        (cluster.node(1).run("rping -c -a node2 -C 20 -V")).assert_success();
        assert!(count(&cluster, 2, "local_link_pkts") > before + 40);
    }
}
