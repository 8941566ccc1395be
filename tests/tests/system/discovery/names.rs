//! `--name`.

use rxe_rs_tests::{Host, Machine, Network, Suite, Topology, cm, devinfo};

/// Each is the name of a device that has a provider of its own.
const VENDORS_NAMES: [&str; 3] = ["rxe0", "mlx5_0", "siw0"];

pub fn register(suite: &mut Suite) {
    suite.add_each(VENDORS_NAMES, serves_verbs_the_cm_and_umad);
    suite.add(provider_that_is_already_loaded_does_not_take_the_device);
    suite.add(each_netdev_has_its_name);
    suite.add(bad_names_are_refused);
}

fn serves_verbs_the_cm_and_umad(name: &str) {
    let network = Network::new(Topology::ETHERNET);
    let line = |program: &str| format!("rxe-rs run --name {name} -- {program}");
    network
        .run_pair(&line(&format!("ibv_rc_pingpong -d {name} -g 0 -c -n 10")))
        .assert_prints("10 iters in");
    let (server, client) = (
        line("rping -s -V -C 3"),
        line("rping -c -V -C 3 -a 192.0.2.1"),
    );
    cm::start_pair(network.server(), &server, network.client(), &client).succeed();
    let run = |program: &str| network.server().run(&line(program));
    run(&format!("smpquery -C {name} -P 1 -D nodedesc 0")).assert_prints("rxe-rs net0");
    run(&format!("ibstatus {name}")).assert_prints("4: ACTIVE");
    run("ibv_devinfo -d rxe-rs").assert_failure();
}

fn provider_that_is_already_loaded_does_not_take_the_device() {
    let script =
        "LD_PRELOAD=$LD_PRELOAD:$(echo /usr/lib/*/libibverbs/librxe-rdmav*.so) ibv_devinfo -d rxe0";
    let report = Host::offline().run(&format!("rxe-rs run --name rxe0 -- sh -c '{script}'"));
    assert_eq!(report.assert_success().stderr, "");
    assert_eq!(devinfo::field(&report, "state"), "PORT_ACTIVE (4)");
}

fn each_netdev_has_its_name() {
    let network = Network::new(Topology::OneHost);
    let launcher = "rxe-rs run --netdev net0 --name zeta --netdev lo --name alpha --";
    let run = |program: &str| network.server().run(&format!("{launcher} {program}"));
    assert_eq!(devinfo::field(&run("ibv_devinfo"), "hca_id"), "zeta");
    for (name, address) in [("zeta", "192.0.2.1"), ("alpha", "127.0.0.1")] {
        let report = run(&format!("ibv_devinfo -v -d {name}"));
        assert_eq!(devinfo::gids(&report)[0], (0, address.parse().unwrap()));
    }
    run("realpath /sys/class/infiniband/alpha").assert_prints("rxe-rs.1/infiniband/alpha");
    run("rdma link show alpha/1").assert_prints("netdev lo");
}

fn bad_names_are_refused() {
    let network = Network::new(Topology::OneHost);
    for options in [
        "--name a/b",
        "--name ..",
        "--name 'a b'",
        "--name twenty_letters_in_it",
        "--name a --name b",
        "--name a --netdev lo --netdev net0",
        "--name a --name a --netdev lo --netdev net0",
    ] {
        let output = network
            .server()
            .run(&format!("rxe-rs run {options} -- true"));
        output.assert_exit_code(2).assert_message(&["name"]);
    }
}
