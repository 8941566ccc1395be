//! How the device looks to rdma-core's tools.

use std::fs;

use rxe_rs_tests::devinfo::{field, gids};
use rxe_rs_tests::{Host, Machine, Network, Output, RdmaCore, Suite, Topology};

pub fn register(suite: &mut Suite) {
    suite.add(programs_run_with_no_privilege);
    suite.add_each(RdmaCore::ALL, is_listed_only_under_rxe_rs);
    suite.add_matrix(Topology::all(), RdmaCore::ALL, has_one_active_ethernet_port);
    suite.add(active_mtu_leaves_room_for_the_headers);
    suite.add_each(RdmaCore::ALL, gids_are_ipv4_then_global_then_link_local);
    suite.add_each(RdmaCore::ALL, loopback_alone_gives_gids);
    suite.add(default_route_chooses_the_interface);
    suite.add_each(RdmaCore::ALL, asyncwatch_waits_for_events);
    suite.add_each(RdmaCore::ALL, is_found_through_a_private_libibverbs);
}

#[track_caller]
fn describe(host: &Host, rdma_core: RdmaCore) -> Output {
    let report = host.run(&rdma_core.select("rxe-rs run -- ibv_devinfo -v -d rxe-rs"));
    report.assert_success();
    assert_eq!(report.stderr, "", "\n{report}");
    report
}

#[track_caller]
fn assert_gids(report: &Output, addresses: &[&str]) {
    let expected = addresses.iter().map(|address| address.parse().unwrap());
    assert_eq!(
        gids(report),
        expected.enumerate().collect::<Vec<_>>(),
        "\n{report}"
    );
}

fn programs_run_with_no_privilege() {
    Host::offline()
        .run("rxe-rs run -- cat /proc/self/status")
        .assert_prints("Uid:\t65534\t65534\t65534\t65534\n")
        .assert_prints("CapPrm:\t0000000000000000\n");
}

fn is_listed_only_under_rxe_rs(rdma_core: RdmaCore) {
    let host = Host::offline();
    let with = host.run(&rdma_core.select("rxe-rs run -- ibv_devices"));
    with.assert_success();
    assert_eq!(with.stdout.matches("rxe-rs").count(), 1, "\n{with}");
    let without = host.run(&rdma_core.select("ibv_devices"));
    assert!(!without.stdout.contains("rxe-rs"), "{without}");
}

fn has_one_active_ethernet_port(topology: Topology, rdma_core: RdmaCore) {
    let report = describe(Network::new(topology).server(), rdma_core);
    assert_eq!(field(&report, "hca_id"), "rxe-rs");
    assert_eq!(field(&report, "phys_port_cnt"), "1");
    assert_eq!(field(&report, "state"), "PORT_ACTIVE (4)");
    assert_eq!(field(&report, "link_layer"), "Ethernet");
    assert_eq!(active_mtu(&report), topology.active_mtu());
}

fn active_mtu(report: &Output) -> u32 {
    let bytes = field(report, "active_mtu").split(' ').next();
    bytes
        .and_then(|bytes| bytes.parse().ok())
        .expect("a number")
}

fn active_mtu_leaves_room_for_the_headers() {
    let network = Network::new(Topology::OneHost);
    let host = network.server();
    for (interface, active) in [(2048, 1024), (2200, 2048), (4096, 2048), (4200, 4096)] {
        host.administer(&format!("ip link set net0 mtu {interface}"));
        let report = describe(host, RdmaCore::Distribution);
        assert_eq!(active_mtu(&report), active, "on an MTU of {interface}");
    }
}

fn gids_are_ipv4_then_global_then_link_local(rdma_core: RdmaCore) {
    let network = Network::new(Topology::OneHost);
    let host = network.server();
    host.administer("ip address add 198.51.100.1/24 dev net0");
    let addresses = ["192.0.2.1", "198.51.100.1", "2001:db8::1", "fe80::1"];
    assert_gids(&describe(host, rdma_core), &addresses);
}

fn loopback_alone_gives_gids(rdma_core: RdmaCore) {
    assert_gids(
        &describe(&Host::offline(), rdma_core),
        &["127.0.0.1", "::1"],
    );
}

fn default_route_chooses_the_interface() {
    let network = Network::new(Topology::OneHost);
    let host = network.server();
    host.administer(
        "ip link add net1 type veth peer name net2
         ip link set net1 addrgenmode none
         ip address add 198.51.100.1/24 dev net1
         ip link set net1 up
         ip link set net2 up
         ip route add default via 198.51.100.2",
    );
    assert_gids(&describe(host, RdmaCore::Distribution), &["198.51.100.1"]);
}

fn asyncwatch_waits_for_events(rdma_core: RdmaCore) {
    let host = Host::offline();
    let mut watcher = host.spawn(&rdma_core.select("rxe-rs run -- ibv_asyncwatch -d rxe-rs"));
    watcher.wait_for_stdout("rxe-rs: async event FD");
    let read = |id, file| fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
    watcher.wait_until("it blocks", |it| {
        read(it.id(), "status").contains("(sleeping)")
    });

    // This also shows that selecting an rdma-core has the effect that all other tests count on.
    let maps = read(watcher.id(), "maps");
    let library = maps.lines().find(|line| line.contains("/libibverbs.so"));
    let path = library.and_then(|line| line.split_whitespace().last());
    let prefix = rdma_core.prefix().canonicalize().unwrap();
    assert!(
        path.is_some_and(|path| path.starts_with(&*prefix.to_string_lossy())),
        "{maps}"
    );
}

fn is_found_through_a_private_libibverbs(rdma_core: RdmaCore) {
    Host::offline()
        .run(&rdma_core.select("rxe-rs run -- dlopen-verbs"))
        .assert_success()
        .assert_prints("created a QP on rxe-rs");
}
