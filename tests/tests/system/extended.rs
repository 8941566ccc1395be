//! The stock programs that use XRC, paging, timestamps, device memory and port events.

use rxe_rs_tests::{Machine, Network, Pair, RdmaCore, Suite, Topology, counters};

pub fn register(suite: &mut Suite) {
    suite.add_matrix(
        ["-N", "-o", "-o -O", "-o -P", "-t", "-j"],
        RdmaCore::ALL,
        rc_pingpong_passes_with_option,
    );
    suite.add_each(RdmaCore::ALL, xrc_pingpong_passes);
    suite.add_each(RdmaCore::ALL, xrc_connects_through_the_cm);
    suite.add(deep_xrc_queue_passes_each_packet_between_processes_a_few_times_at_most);
    suite.add(interface_changes_raise_port_events);
}

fn rc_pingpong_passes_with_option(option: &str, rdma_core: RdmaCore) {
    let line = rdma_core.select(&format!(
        "rxe-rs run -- ibv_rc_pingpong -g 0 -c -n 50 {option}"
    ));
    let network = Network::new(Topology::ETHERNET);
    network.run_pair(&line).assert_prints("\n50 iters in");
    counters::assert_sent(network.client(), 50 * 4096);
}

fn xrc_pingpong_passes(rdma_core: RdmaCore) {
    let line = rdma_core.select("rxe-rs run -- ibv_xsrq_pingpong -g 0 -n 50 -s 4096");
    let network = Network::new(Topology::ETHERNET);
    network.run_pair(&line).assert_prints("success");
    counters::assert_sent(network.client(), 50 * 4096);
}

fn xrc_connects_through_the_cm(rdma_core: RdmaCore) {
    let network = Network::new(Topology::ETHERNET);
    let mut server = network
        .server()
        .spawn(&rdma_core.select("rxe-rs run --log cm=debug -- rdma_xserver -c x"));
    server.wait_until("it listens", |it| it.stderr().contains("is Listening"));
    let line = format!(
        "rxe-rs run -- rdma_xclient -c x -s {}",
        network.server_address()
    );
    let mut pair = Pair {
        server,
        client: network.client().spawn(&rdma_core.select(&line)),
    };
    rxe_rs_tests::wait_until("both end", || pair.is_over());
    pair.server.stop().assert_prints("rdma_xserver: end 0");
    pair.client.stop().assert_prints("rdma_xclient: end 0");
    // Its message, and a REQ and an RTU.
    counters::assert_sent(network.client(), 16 + 2 * 256);
}

/// The case posts 40 messages of five packets at once, to two processes in turn.
fn deep_xrc_queue_passes_each_packet_between_processes_a_few_times_at_most() {
    let network = Network::new(Topology::OneHost);
    let strace = "strace -f -o /tmp/calls -e trace=sendto,sendmsg";
    let case = "behaviour xrc_target_delivers_to_the_srqs_of_two_processes";
    let host = network.server();
    host.run(&format!("rxe-rs run -- {strace} {case}"))
        .assert_exit_code(0);
    let trace = std::fs::read_to_string(host.file("/tmp/calls")).unwrap();
    let calls = trace.matches(" sendto(").count() + trace.matches(" sendmsg(").count();
    // A busy machine adds resends. Passing the whole queue again for each message would take thousands.
    assert!((40..=5 * 200).contains(&calls), "it took {calls} calls");
}

fn interface_changes_raise_port_events() {
    let network = Network::new(Topology::OneHost);
    let host = network.server();
    let mut watcher = host.spawn("rxe-rs run --netdev net0 -- stdbuf -oL ibv_asyncwatch");
    watcher.wait_for_stdout("async event FD");
    for (change, event) in [
        (
            "ip address add 192.0.2.9/24 dev net0",
            "IBV_EVENT_GID_CHANGE (18), port 1",
        ),
        ("ip link set net0 down", "IBV_EVENT_PORT_ERR (10), port 1"),
        ("ip link set net0 up", "IBV_EVENT_PORT_ACTIVE (9), port 1"),
    ] {
        host.administer(change);
        watcher.wait_for_stdout(event);
    }
}
