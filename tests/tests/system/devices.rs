//! A device for each `--netdev`.

use rxe_rs_tests::{Machine, Network, Pair, RENDEZVOUS_PORT, RdmaCore, Suite, cm, devinfo};

const BOTH: &str = "rxe-rs run --netdev net0 --netdev net1 --";

pub fn register(suite: &mut Suite) {
    suite.add_each(RdmaCore::ALL, are_listed_in_the_order_given);
    suite.add(each_carries_its_own_traffic);
    suite.add_each(RdmaCore::ALL, cm_chooses_the_device_by_address);
}

fn are_listed_in_the_order_given(rdma_core: RdmaCore) {
    let [_near, host, _far] = Network::routed_hosts();
    let launcher = "rxe-rs run --netdev net1 --netdev lo --netdev net0 --";
    let run = |line: &str| host.run(&rdma_core.select(&format!("{launcher} {line}")));
    let list = run("ibv_devinfo -l");
    let names = list.stdout.split_whitespace();
    let names: Vec<_> = names.filter(|word| word.starts_with("rxe-rs")).collect();
    assert_eq!(names, ["rxe-rs", "rxe-rs1", "rxe-rs2"], "\n{list}");
    for (name, address) in names.iter().zip(["198.51.100.2", "127.0.0.1", "192.0.2.2"]) {
        let report = run(&format!("ibv_devinfo -v -d {name}"));
        assert_eq!(devinfo::gids(&report)[0], (0, address.parse().unwrap()));
    }
    host.run(&format!(
        "{launcher} smpquery -C rxe-rs2 -P 1 -D nodedesc 0"
    ))
    .assert_prints("rxe-rs net0");
    host.run("rxe-rs run --netdev lo --netdev lo -- true")
        .assert_exit_code(2);
}

fn each_carries_its_own_traffic() {
    let [_near, host, far] = Network::routed_hosts();
    let program = "ibv_rc_pingpong -g 0 -c -n 50";
    Pair::start(
        &host,
        &format!("{BOTH} {program} -d rxe-rs1"),
        RENDEZVOUS_PORT,
        &far,
        &format!("rxe-rs run -- {program} 198.51.100.2"),
    )
    .succeed();
    let sent = |name: &str| {
        let path = format!("/sys/class/infiniband/{name}/ports/1/hw_counters/sent_pkts");
        let count = host.run(&format!("{BOTH} cat {path}")).stdout;
        count.trim().parse::<u64>().unwrap()
    };
    assert_eq!(sent("rxe-rs"), 0);
    assert!(sent("rxe-rs1") >= 200);
}

fn cm_chooses_the_device_by_address(rdma_core: RdmaCore) {
    let [near, host, far] = Network::routed_hosts();
    let line = |launcher: &str, options: &str| {
        rdma_core.select(&format!("{launcher} rping -V -C 5 {options}"))
    };
    let one = "rxe-rs run --";
    for (peer, ours, theirs) in [
        (&near, "192.0.2.2", "192.0.2.1"),
        (&far, "198.51.100.2", "198.51.100.3"),
    ] {
        let [to_us, to_them] = [ours, theirs].map(|address| format!("-c -a {address}"));
        cm::start_pair(&host, &line(BOTH, "-s"), peer, &line(one, &to_us)).succeed();
        cm::start_pair(peer, &line(one, "-s"), &host, &line(BOTH, &to_them)).succeed();
    }
}
