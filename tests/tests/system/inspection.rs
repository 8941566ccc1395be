//! Captures and `rxe-rs stats`.

use rxe_rs_tests::{
    Host, Machine, Network, RENDEZVOUS_PORT, Signal, Suite, Topology, cm, counters,
};
use serde_json::Value;

const CAPTURING: &str = "rxe-rs run --capture /tmp/run.pcapng";

pub fn register(suite: &mut Suite) {
    suite.add(capture_of_rping_agrees_with_stats);
    suite.add(dropped_packet_carries_its_reason);
    suite.add(killed_process_leaves_a_readable_capture);
    suite.add(full_disk_ends_the_capture_and_not_the_program);
    suite.add(stats_shows_qps_ids_rates_and_stopped_processes);
}

/// One row for each packet.
#[track_caller]
fn decode(host: &Host, file: &str, fields: &str) -> Vec<String> {
    let output = host.run(&format!("tshark -n -r {file} -T fields {fields}"));
    output
        .assert_success()
        .stdout
        .lines()
        .map(String::from)
        .collect()
}

fn stats(host: &Host) -> Value {
    serde_json::from_str(&host.run("rxe-rs stats --json").assert_success().stdout).unwrap()
}

fn capture_of_rping_agrees_with_stats() {
    let network = Network::new(Topology::OneHost);
    let host = network.server();
    let script = "rping -s & until rxe-rs stats | grep -q Listening; do :; done; rping -c -C 5 -a 192.0.2.1; wait";
    host.run(&format!("{CAPTURING} -- sh -c '{script}'"))
        .assert_success();
    let rows = decode(
        host,
        "/tmp/run.pcapng",
        "-e frame.packet_flags_direction -e infiniband.bth.opcode -e _ws.col.Info",
    );
    for words in [
        "ConnectRequest",
        "ConnectReply",
        "ReadyToUse",
        "DisconnectRequest",
        "RDMA Read Request",
        "RDMA Write",
    ] {
        assert!(
            rows.iter().any(|row| row.contains(words)),
            "no {words} in {rows:#?}"
        );
    }
    let counters = &stats(host)["ports"][0]["counters"];
    let count = |names: &[&str]| {
        names
            .iter()
            .map(|name| counters[name].as_u64().unwrap())
            .sum::<u64>()
    };
    let going = |way: &str| rows.iter().filter(|row| row.starts_with(way)).count() as u64;
    assert_eq!(going("0x00000002"), count(&["sent_pkts"]));
    assert_eq!(
        going("0x00000001"),
        count(&["rcvd_pkts", "unexpected_mads", "unknown_qp_pkts"])
    );
    assert!(count(&["local_link_pkts"]) > 50);
}

fn dropped_packet_carries_its_reason() {
    let host = Host::offline();
    for (case, reason) in [
        ("wrong_qkey", "its Q_Key is 0x1111"),
        (
            "uc_message_that_loses_a_packet",
            "dropped: an injected fault",
        ),
    ] {
        host.run(&format!("{CAPTURING} -- mistakes {case}"))
            .assert_exit_code(0);
        let comments = decode(&host, "/tmp/run.pcapng", "-e frame.comment");
        assert_eq!(
            comments
                .iter()
                .filter(|comment| comment.contains(reason))
                .count(),
            1,
            "{comments:?}"
        );
    }
}

fn killed_process_leaves_a_readable_capture() {
    let network = Network::new(Topology::ETHERNET);
    let line = format!("{CAPTURING} -- ibv_rc_pingpong -g 1 -e -s 64 -n 1000000000");
    let mut pair = network.start_pair(&line, RENDEZVOUS_PORT);
    let host = network.client();
    pair.client.wait_until("packets flow", |_| {
        counters::read(host, "hw_counters/rcvd_pkts") > 100
    });
    pair.client.stop();
    let rows = decode(
        host,
        "/tmp/run.pcapng",
        "-e ipv6.src -e infiniband.bth.opcode",
    );
    assert!(rows.len() > 100 && rows.contains(&"2001:db8::1\t4".into()));
}

fn full_disk_ends_the_capture_and_not_the_program() {
    let network = Network::new(Topology::ETHERNET);
    for host in [network.server(), network.client()] {
        host.administer("mount --mkdir -t tmpfs -o size=64k tmpfs /tmp/small");
    }
    let line = "rxe-rs run --capture /tmp/small/run.pcapng -- ibv_rc_pingpong -g 0 -n 200";
    let pair = network.start_pair(line, RENDEZVOUS_PORT);
    (pair.client.finish())
        .assert_exit_code(0)
        .assert_prints("200 iters")
        .assert_message(&["run.pcapng", "ends here"]);
    assert!(decode(network.client(), "/tmp/small/run.pcapng", "-e frame.len").len() > 30);
    let refused = network
        .client()
        .run("rxe-rs run --capture /absent/run.pcapng -- echo started");
    assert_eq!(
        refused.assert_failure().assert_message(&["/absent"]).stdout,
        ""
    );
}

fn stats_shows_qps_ids_rates_and_stopped_processes() {
    let network = Network::new(Topology::ETHERNET);
    let host = network.server();
    let mut pair = cm::start_pair(
        host,
        "rxe-rs run -- rping -s",
        network.client(),
        "rxe-rs run -- rping -c -a 192.0.2.1",
    );
    pair.server.wait_until("data flows", |_| {
        stats(host)["processes"][0]["rates"]["rcvd_pkts"].as_f64() > Some(100.0)
    });
    let process = &stats(host)["processes"][0];
    assert_eq!(process["pid"], pair.server.id());
    assert_eq!(process["command"], "rping");
    let (qp, ids) = (&process["qps"][0], &process["cm_ids"]);
    assert_eq!(
        [&qp["type"], &qp["state"], &qp["peer"]],
        ["RC", "RTS", "192.0.2.2"]
    );
    assert_eq!(
        qp["peer_qpn"],
        stats(network.client())["processes"][0]["qps"][0]["qpn"]
    );
    assert_eq!(
        [&ids[0]["state"], &ids[1]["state"]],
        ["Listening", "Established"]
    );

    let mut watcher = host.spawn("rxe-rs stats --watch");
    watcher.wait_for_stdout("RC RTS, peer QP 0x");
    pair.server.signal(Signal::STOP);
    watcher.wait_for_stdout("rping: does not answer");
}
