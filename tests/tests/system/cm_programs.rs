//! Stock programs that connect through librdmacm, and our program on librpma.

use std::fs;

use rxe_rs_tests::perftest::reported_sizes;
use rxe_rs_tests::{
    Machine, Network, Output, Pair, RdmaCore, Stack, Suite, Topology, cm, counters,
};

const TOPOLOGIES: [Topology; 2] = [Topology::OneHost, Topology::ETHERNET];
/// For programs that earn an explanation. Most destroy a PD or CQ that is still in use, and mckey's
/// sender posts no receive request for its own datagrams.
const UNEXPLAINED: &str = "env RXE_RS_LOG=off";

pub fn register(suite: &mut Suite) {
    let stacks = Stack::EACH_PART_ONCE;
    let with_loopback = [Topology::Loopback, Topology::OneHost, Topology::ETHERNET];
    suite.add_matrix(with_loopback, Stack::all(), rping_validates_its_data);
    suite.add_matrix(TOPOLOGIES, stacks, rping_passes_over_ipv6);
    suite.add_matrix(TOPOLOGIES, stacks, rping_passes_with_its_own_qp);
    suite.add_matrix(TOPOLOGIES, stacks, persistent_rping_serves_many_clients);
    suite.add_matrix(
        TOPOLOGIES,
        stacks,
        ucmatose_passes_with_and_without_migration,
    );
    suite.add_matrix(TOPOLOGIES, stacks, udaddy_passes);
    suite.add_matrix(TOPOLOGIES, stacks, mckey_passes_in_both_families);
    suite.add_matrix(TOPOLOGIES, stacks, rdma_client_reaches_rdma_server);
    suite.add_matrix(TOPOLOGIES, stacks, cmtime_makes_1000_connections);
    suite.add_matrix(TOPOLOGIES, stacks, rstream_and_riostream_verify_their_data);
    suite.add_matrix(TOPOLOGIES, stacks, udpong_echoes_over_roce);
    suite.add_matrix(TOPOLOGIES, stacks, rcopy_makes_an_identical_copy);
    suite.add_matrix(TOPOLOGIES, stacks, perftest_passes_with_rdma_cm);
    suite.add_matrix(TOPOLOGIES, stacks, qperf_passes_with_rdma_cm);
    suite.add_matrix(TOPOLOGIES, stacks, fio_moves_all_its_data);
    suite.add_matrix(TOPOLOGIES, stacks, librpma_session_completes);
}

#[track_caller]
fn start(network: &Network, stack: Stack, server: &str, client: &str) -> Pair {
    let (server, client) = (stack.line(server), stack.line(client));
    cm::start_pair(network.server(), &server, network.client(), &client)
}

/// The client's line is the server's with `flag` and the server's address added.
#[track_caller]
fn run(network: &Network, stack: Stack, program: &str, flag: &str) -> Output {
    let client = format!("{program} {flag} {}", network.server_address());
    start(network, stack, program, &client).succeed()
}

fn rping(role: &str, address: &str) -> String {
    format!("rping {role} -a {address} -V -v -C 10 -S 3000")
}

#[track_caller]
fn check_rping(network: &Network, stack: Stack, address: &str, options: &str) {
    let [server, client] = ["-s", "-c"].map(|role| rping(&format!("{role} {options}"), address));
    start(network, stack, &server, &client)
        .succeed()
        .assert_prints("rdma-ping-9:");
}

fn rping_validates_its_data(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    check_rping(&network, stack, network.server_address(), "");
}

fn rping_passes_over_ipv6(topology: Topology, stack: Stack) {
    check_rping(&Network::new(topology), stack, "2001:db8::1", "");
}

fn rping_passes_with_its_own_qp(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    check_rping(&network, stack, network.server_address(), "-q");
}

fn persistent_rping_serves_many_clients(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    let _server = cm::start_server(network.server(), &stack.line(&rping("-s -P", "0.0.0.0")));
    let client = stack.line(&rping("-c", network.server_address()));
    for _ in 0..3 {
        let output = network.client().run(&client);
        output.assert_success().assert_prints("rdma-ping-9:");
    }
}

fn ucmatose_passes_with_and_without_migration(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    for program in ["ucmatose -c 8", "ucmatose -c 8 -m"] {
        run(&network, stack, program, "-s").assert_prints("data transfers complete");
    }
}

fn udaddy_passes(topology: Topology, stack: Stack) {
    run(&Network::new(topology), stack, "udaddy -c 4", "-s")
        .assert_prints("data transfers complete");
}

/// Both families run at once, because mckey sleeps for three seconds.
fn mckey_passes_in_both_families(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    let sender_number = if topology == Topology::OneHost { 1 } else { 2 };
    let pairs = [("239.1.2.3", "192.0.2."), ("ff0e::1:3", "2001:db8::")].map(|(group, prefix)| {
        let line = |rest: &str| {
            stack.line(&format!(
                "{UNEXPLAINED} stdbuf -oL mckey -m {group} -b {prefix}{rest}"
            ))
        };
        let mut server = network.server().spawn(&line("1"));
        server.wait_for_stdout("joined");
        let client = network
            .client()
            .spawn(&line(&format!("{sender_number} -s")));
        Pair { server, client }
    });
    for mut pair in pairs {
        pair.server.wait_for_stdout("data transfers complete");
        pair.succeed();
    }
}

fn rdma_client_reaches_rdma_server(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    let client = format!("rdma_client -s {}", network.server_address());
    start(&network, stack, "rdma_server", &client)
        .succeed()
        .assert_prints("rdma_client: end 0");
}

fn cmtime_makes_1000_connections(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    let address = network.server_address();
    match stack.rdma_core {
        RdmaCore::Distribution => {
            let client = format!("{UNEXPLAINED} cmtime -c 1000 -s {address}");
            let pair = start(&network, stack, "cmtime -c 1000", &client);
            let output = pair.client.finish();
            output.assert_success().assert_prints("\ndisconnect ");
            // It counts a failed connection as finished, and only prints the event.
            let failed = output.stdout.contains("event:") || !output.stderr.is_empty();
            assert!(!failed, "a connection failed\n{output}");
        }
        _ => {
            let own = if topology == Topology::OneHost {
                address
            } else {
                "192.0.2.2"
            };
            let line = |rest: &str| stack.line(&format!("cmtime -c 1000 -C {address} -b {rest}"));
            let (server, client) = (line(&format!("{address} -L")), line(own));
            Pair::start(network.server(), &server, 7471, network.client(), &client)
                .succeed()
                .assert_prints("Connect (1000) test - no QPs");
        }
    }
}

fn rstream_and_riostream_verify_their_data(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    for program in ["rstream", "riostream"] {
        let line = format!("{program} -T v -T b -S 20000 -C 10 -I 10");
        let output = run(&network, stack, &line, "-s");
        output.assert_prints("custom");
        assert!(!output.stdout.contains("failed"), "\n{output}");
    }
}

fn udpong_echoes_over_roce(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    let (host, address) = (network.server(), network.server_address());
    let mut server = host.spawn(&stack.line(&format!("udpong -T b -b {address}")));
    server.wait_until("it has its port", |_| {
        !host.administer("ss -Huln sport = :7174").is_empty()
    });
    let client = stack.line(&format!(
        "{UNEXPLAINED} udpong -T b -T e -C 100 -S 500 -s {address}"
    ));
    let output = network.client().run(&client);
    output.assert_success().assert_prints("custom");
    // rsockets falls back on plain UDP without a word.
    counters::assert_sent(host, 100 * 500);
}

fn rcopy_makes_an_identical_copy(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    let make = "head -c 5000001 /dev/urandom >/tmp/original";
    network.client().run(make).assert_success();
    let client = format!("rcopy /tmp/original {}:/tmp/copy", network.server_address());
    let pair = start(&network, stack, "rcopy", &client);
    pair.client
        .finish()
        .assert_success()
        .assert_prints("5000001 bytes");
    let original = fs::read(network.client().file("/tmp/original")).expect("it was made");
    let copy = fs::read(network.server().file("/tmp/copy")).expect("the copy exists");
    assert!(original == copy, "the copy differs");
}

fn perftest_passes_with_rdma_cm(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    for program in ["ib_write_bw -q 4", "ib_read_lat", "ib_send_bw"] {
        let client = run(&network, stack, &format!("{program} -R -n 100"), "");
        assert_eq!(reported_sizes(&client).len(), 1, "\n{client}");
    }
}

fn qperf_passes_with_rdma_cm(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    let address = network.server_address();
    let client = stack.line(&format!(
        "{UNEXPLAINED} qperf {address} -cm1 -t 1 rc_bi_bw quit"
    ));
    let server = stack.line("qperf");
    let pair = Pair::start(network.server(), &server, 19765, network.client(), &client);
    let output = pair.client.finish();
    output.assert_success().assert_prints("B/sec");
    assert!(!output.stdout.contains(" 0 bytes/sec"), "\n{output}");
}

fn fio_moves_all_its_data(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    let options = "--name=job --thread --ioengine=rdma --port=8998 --bs=64k --size=4m --iodepth=4";
    let job = format!("{UNEXPLAINED},cm=debug fio {options}");
    let address = network.server_address();
    let client = format!("{job} --rw=write --hostname={address} --verb=write");
    start(&network, stack, &format!("{job} --rw=read"), &client)
        .succeed()
        .assert_prints("err= 0")
        .assert_prints("io=4096KiB");
}

fn librpma_session_completes(topology: Topology, stack: Stack) {
    let network = Network::new(topology);
    let [server, client] = ["server", "client"]
        .map(|role| format!("rpma-session {role} {}", network.server_address()));
    start(&network, stack, &server, &client)
        .succeed()
        .assert_prints("session complete");
}
