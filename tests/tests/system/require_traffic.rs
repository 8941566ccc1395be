//! `rxe-rs run --require-traffic`.

use rustix::process::{Pid, kill_process};
use rxe_rs_tests::{Host, Machine, Network, Pair, RENDEZVOUS_PORT, Signal, Suite, Topology};

const NO_TRAFFIC: i32 = 4;
const REQUIRE: &str = "rxe-rs run --require-traffic";
const SERVER: &str = "rxe-rs run -- ibv_rc_pingpong -g 0 -n 5";
const CLIENT: &str = "ibv_rc_pingpong -g 0 -n 5 127.0.0.1";

pub fn register(suite: &mut Suite) {
    suite.add_each(
        [Topology::Loopback, Topology::ETHERNET],
        run_that_sends_passes,
    );
    suite.add(line_says_how_far_the_command_came);
    suite.add(variable_is_a_switch);
    suite.add(failing_command_keeps_its_status);
    suite.add(signal_to_the_launcher_reaches_the_command);
    suite.add(works_with_strict);
    suite.add(nested_runs_count_for_the_outer_one);
    suite.add(nested_run_needs_traffic_of_its_own_only_if_it_asks);
    suite.add(killed_processes_count);
    suite.add(other_processes_do_not_count);
}

fn run_that_sends_passes(topology: Topology) {
    let network = Network::new(topology);
    network.run_pair(&format!("{REQUIRE} -- ibv_rc_pingpong -g 0 -n 5"));
    let left = network.server().administer("find /tmp -name '.tmp*'");
    assert_eq!(left, "");
}

fn line_says_how_far_the_command_came() {
    let host = Host::offline();
    for (program, why) in [
        ("true", "no process opened the device"),
        ("ibv_devices", "no process opened the device"),
        ("ibv_devinfo", "opened the device but made no QP"),
        // Nobody listens, so it gives up with its QP in INIT.
        (&format!("sh -c '! {CLIENT}'"), "made QPs but sent nothing"),
    ] {
        host.run(&format!("{REQUIRE} --log off -- {program}"))
            .assert_exit_code(NO_TRAFFIC)
            .assert_message(&["--require-traffic", why]);
    }
}

fn variable_is_a_switch() {
    let host = Host::offline();
    for (value, option, status) in [
        ("1", "", NO_TRAFFIC),
        ("0", "", 0),
        ("", "", 0),
        ("0", "--require-traffic", NO_TRAFFIC),
        ("maybe", "", 2),
    ] {
        let line = format!("env RXE_RS_REQUIRE_TRAFFIC={value} rxe-rs run {option} -- true");
        host.run(&line).assert_exit_code(status);
    }
}

fn failing_command_keeps_its_status() {
    let host = Host::offline();
    for (script, status) in [("exit 42", 42), ("kill -KILL $$", 128 + 9)] {
        let output = host.run(&format!("{REQUIRE} -- sh -c '{script}'"));
        assert!(
            output.assert_exit_code(status).messages().is_empty(),
            "{output}"
        );
    }
    host.run(&format!("{REQUIRE} -- no-such-command"))
        .assert_exit_code(127);
}

fn signal_to_the_launcher_reaches_the_command() {
    let host = Host::offline();
    let mut run = host.spawn(&format!(
        "{REQUIRE} -- sh -c 'echo started; exec sleep infinity'"
    ));
    run.wait_for_stdout("started");
    kill_process(Pid::from_raw(run.id() as i32).unwrap(), Signal::TERM).unwrap();
    run.finish().assert_exit_code(128 + 15);
}

/// Starts `line`, within which `CLIENT` finds a server that is no part of it.
fn beside_a_server(host: &Host, line: &str) -> Pair {
    Pair::start(host, SERVER, RENDEZVOUS_PORT, host, line)
}

fn works_with_strict() {
    let host = Host::offline();
    host.run(&format!("{REQUIRE} --strict -- true"))
        .assert_exit_code(NO_TRAFFIC)
        .assert_message(&["no process opened"]);
    beside_a_server(&host, &format!("{REQUIRE} --strict -- {CLIENT}")).succeed();
}

fn nested_runs_count_for_the_outer_one() {
    let host = Host::offline();
    for inner in ["rxe-rs run", REQUIRE, &format!("{REQUIRE} -- {REQUIRE}")] {
        beside_a_server(&host, &format!("{REQUIRE} -- {inner} -- {CLIENT}")).succeed();
    }
}

fn nested_run_needs_traffic_of_its_own_only_if_it_asks() {
    let host = Host::offline();
    let script = format!(
        "{CLIENT}; {REQUIRE} -- {REQUIRE} -- true; echo asking: $?; rxe-rs run -- true; echo plain: $?"
    );
    let line = format!("env RXE_RS_REQUIRE_TRAFFIC=1 rxe-rs run -- sh -c '{script}'");
    let pair = beside_a_server(&host, &line);
    pair.client
        .finish()
        .assert_exit_code(0)
        .assert_prints("asking: 4\nplain: 0\n");
}

/// Neither the sender nor the nested launcher gets to exit.
fn killed_processes_count() {
    let host = Host::offline();
    let pingpong = "ibv_rc_pingpong -g 0 -e -n 1000000000";
    let script =
        format!("setsid {REQUIRE} -- {pingpong} 127.0.0.1 & echo $! >/tmp/group; wait; echo ended");
    let mut pair = Pair::start(
        &host,
        &format!("rxe-rs run -- {pingpong}"),
        RENDEZVOUS_PORT,
        &host,
        &format!("{REQUIRE} -- sh -c '{script}'"),
    );
    // Each side sends only after the other has, so a hundred packets show that both did.
    pair.client.wait_until("both have sent", |_| {
        rxe_rs_tests::counters::read(&host, "counters/port_xmit_packets") > 100
    });
    host.run("sh -c 'kill -KILL -$(cat /tmp/group)'")
        .assert_success();
    pair.client.finish().assert_success().assert_prints("ended");
}

fn other_processes_do_not_count() {
    let host = Host::offline();
    host.run("mkfifo /tmp/go").assert_success();
    let script = "ibv_devinfo; echo waiting; cat /tmp/go";
    let mut idle = host.spawn(&format!("{REQUIRE} -- sh -c '{script}'"));
    idle.wait_for_stdout("waiting");
    beside_a_server(&host, &format!("{REQUIRE} -- {CLIENT}")).succeed();
    host.run("tee /tmp/go").assert_success();
    idle.finish()
        .assert_exit_code(NO_TRAFFIC)
        .assert_message(&["made no QP"]);
}
