//! The fabric tools, port counters and discovery.

use rxe_rs_tests::{Host, Machine, Network, Process, Suite, Topology, cm, counters, devinfo};
use serde_json::{Value, json};

pub fn register(suite: &mut Suite) {
    suite.add_each(["ibstat", "ibstatus"], tool_shows_the_port);
    suite.add(smpquery_and_ibnetdiscover_describe_the_adapter);
    suite.add(perfquery_reads_and_clears_what_other_processes_counted);
    suite.add(chain_is_mapped_whole_and_in_part_from_each_end);
    suite.add(silent_node_is_listed_and_the_walk_goes_on);
    suite.add(walk_crosses_a_host_with_two_adapters);
}

fn tool_shows_the_port(tool: &str) {
    let report = Host::offline().run(&format!("rxe-rs run -- {tool}"));
    report
        .assert_success()
        .assert_prints("'rxe-rs'")
        .assert_prints("LinkUp")
        .assert_prints("Ethernet");
}

fn smpquery_and_ibnetdiscover_describe_the_adapter() {
    let network = Network::new(Topology::OneHost);
    let run = |line: &str| network.server().run(&format!("rxe-rs run -- {line}"));
    let guid = devinfo::field(&run("ibv_devinfo"), "node_guid").replace(':', "");
    let node = run("smpquery -D nodeinfo 0");
    assert_eq!(node.dotted_field("NodeType"), "Channel Adapter");
    assert_eq!(node.dotted_field("NumPorts"), "1");
    assert_eq!(node.dotted_field("Guid"), format!("0x{guid}"));
    let port = run("smpquery -C rxe-rs -P 1 -D portinfo 0");
    assert_eq!(port.dotted_field("LinkState"), "Active");
    assert_eq!(port.dotted_field("PhysLinkState"), "LinkUp");
    assert_eq!(port.dotted_field("LinkWidthActive"), "4X");
    assert_eq!(port.dotted_field("NeighborMTU"), "1024");
    assert_eq!(port.dotted_field("MtuCap"), "4096");
    run("smpquery -D nodedesc 0").assert_prints("rxe-rs net0");
    run("smpquery -D pkeys 0").assert_prints("0: 0xffff");
    run("smpquery -D nodeinfo 0,1,1").assert_failure();
    run("ibnetdiscover")
        .assert_success()
        .assert_prints(&format!("Ca\t1 \"H-{guid}\""))
        .assert_prints("rxe-rs net0");
}

fn perfquery_reads_and_clears_what_other_processes_counted() {
    let network = Network::new(Topology::ETHERNET);
    for _ in 0..2 {
        network.run_pair("rxe-rs run -- ibv_ud_pingpong -g 0 -n 50 -s 100");
    }
    let host = network.server();
    // The BTH, DETH and ICRC add 24 bytes.
    let words = 100 * (100 + 24) / 4;
    assert_eq!(counters::read(host, "counters/port_rcv_data"), words);
    assert_eq!(counters::read(host, "hw_counters/sent_pkts"), 100);
    for flag in ["", "-x", "-r"] {
        let report = host.run(&format!("rxe-rs run -- perfquery {flag}"));
        assert_eq!(report.dotted_field("PortXmitData"), words.to_string());
        assert_eq!(report.dotted_field("PortRcvPkts"), "100");
    }
    let cleared = host.run("rxe-rs run -- perfquery");
    assert_eq!(cleared.dotted_field("PortXmitData"), "0");
}

/// Three hosts on one bridge, each with QPs to the next.
fn chain(options: [&str; 3]) -> (Vec<Host>, Vec<Process>) {
    let (hosts, mut processes) = (Network::bridged_hosts(3), Vec::new());
    for (host, options) in hosts.iter().zip(options) {
        let line = format!("rxe-rs run {options} -- cm-peer listen 0.0.0.0 7000");
        processes.push(cm::start_server(host, &line));
    }
    processes.extend([
        connect(&hosts[0], "", "192.0.2.2"),
        connect(&hosts[1], "", "192.0.2.3"),
    ]);
    (hosts, processes)
}

fn connect(host: &Host, options: &str, address: &str) -> Process {
    let line = format!("rxe-rs run {options} -- cm-peer connect {address} 7000 1");
    let mut client = host.spawn(&line);
    client.wait_for_stdout("ESTABLISHED");
    client
}

/// Each node's address, hops and whether it answered, and each link's ends.
#[track_caller]
fn discover(host: &Host, arguments: &str) -> Value {
    let output = host.run(&format!("rxe-rs discover --json {arguments}"));
    let fabric: Value = serde_json::from_str(&output.assert_success().stdout).unwrap();
    let each = |list: &str, part: fn(&Value) -> Value| -> Value {
        fabric[list].as_array().unwrap().iter().map(part).collect()
    };
    let node = |node: &Value| json!([node["address"], node["hops"], node["answered"]]);
    json!([
        each("nodes", node),
        each("links", |link| link["ends"].clone())
    ])
}

const A: &str = "192.0.2.1";
const B: &str = "192.0.2.2";
const C: &str = "192.0.2.3";

fn chain_is_mapped_whole_and_in_part_from_each_end() {
    let (hosts, _processes) = chain(["--discoverable"; 3]);
    for (host, near, far, near_link) in [(&hosts[0], A, C, [A, B]), (&hosts[2], C, A, [B, C])] {
        let nodes = json!([[near, 0, true], [B, 1, true], [far, 2, true]]);
        assert_eq!(discover(host, ""), json!([nodes, [[A, B], [B, C]]]));
        let part = json!([[nodes[0], nodes[1]], [near_link]]);
        assert_eq!(discover(host, "--hops 1"), part);
        assert_eq!(discover(host, "--hops 0"), json!([[nodes[0]], []]));
        let alone = discover(host, &format!("--from {far} --hops 0"));
        assert_eq!(alone, json!([[[far, 0, true]], []]));
    }
    hosts[0]
        .run("rxe-rs discover")
        .assert_prints("node 192.0.2.3  hops 2  guid 0x")
        .assert_prints("link 192.0.2.2 - 192.0.2.3");
    hosts[0]
        .run("rxe-rs discover --hops 64")
        .assert_exit_code(2);
}

fn silent_node_is_listed_and_the_walk_goes_on() {
    let (hosts, _processes) = chain(["", "", "--discoverable"]);
    let nodes = json!([[A, 0, true], [C, 1, true], [B, 1, false]]);
    assert_eq!(
        discover(&hosts[0], C),
        json!([nodes, [[A, B], [A, C], [B, C]]])
    );
}

fn walk_crosses_a_host_with_two_adapters() {
    let [near, router, far] = Network::routed_hosts();
    let line = "rxe-rs run --discoverable -- cm-peer listen 0.0.0.0 7000";
    let _servers = [&near, &far].map(|host| cm::start_server(host, line));
    let (middle, end) = ("198.51.100.2", "198.51.100.3");
    let _clients = [("net0", A), ("net1", end)].map(|(netdev, address)| {
        connect(
            &router,
            &format!("--discoverable --netdev {netdev}"),
            address,
        )
    });
    let nodes = json!([
        [A, 0, true],
        [B, 1, true],
        [middle, 2, true],
        [end, 3, true]
    ]);
    assert_eq!(
        discover(&near, ""),
        json!([nodes, [[A, B], [B, middle], [middle, end]]])
    );
}
