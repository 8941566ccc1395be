//! The sanitizers, valgrind and gdb.

use rxe_rs_tests::{
    Host, Machine, Network, Output, Pair, RENDEZVOUS_PORT, Signal, Suite, Topology, counters,
};

/// Older runtimes cannot cope with the address randomisation of newer kernels.
const LAUNCHER: &str = "setarch --addr-no-randomize rxe-rs run --";
const VALGRIND: &str = "valgrind --quiet --leak-check=full --error-exitcode=9";
const COMPILERS: [&str; 2] = ["gcc", "clang"];

pub fn register(suite: &mut Suite) {
    let correct = ["threads_pass_messages", "device_is_open_at_exit"];
    let freed = [
        "write_lands_in_freed_memory",
        "write_leaves_from_freed_memory",
    ];
    let tools = [
        "gcc-address",
        "gcc-thread",
        "clang-address",
        "clang-thread",
        "valgrind",
    ];
    suite.add_matrix(tools, correct, correct_program_is_clean);
    let tools = ["gcc-address", "clang-address", "valgrind"];
    suite.add_matrix(tools, freed, freed_memory_is_reported_with_its_allocation);
    suite.add_each(COMPILERS, race_between_the_programs_threads_is_found);
    suite.add(users_asan_options_are_kept);
    suite.add_each(
        [Topology::OneHost, Topology::ETHERNET],
        pingpong_is_clean_under_valgrind,
    );
    suite.add(silent_peers_line_names_the_option);
    suite.add(connection_outlasts_a_stopped_host_with_no_ack_timeout);
    suite.add(gdb_stops_at_a_breakpoint_and_nowhere_else);
}

fn run_under(tool: &str, case: &str) -> Output {
    let program = match tool {
        "valgrind" => format!("{VALGRIND} checked"),
        _ => format!("checked-{tool}"),
    };
    Host::offline().run(&format!("{LAUNCHER} {program} {case}"))
}

fn correct_program_is_clean(tool: &str, case: &str) {
    let run = run_under(tool, case);
    let lines = run.assert_exit_code(0).stderr.lines().count();
    assert_eq!(lines, run.messages().len(), "the tool has spoken\n{run}");
}

fn freed_memory_is_reported_with_its_allocation(tool: &str, case: &str) {
    let run = run_under(tool, case);
    let heading = if tool == "valgrind" {
        "alloc'd at"
    } else {
        "previously allocated by"
    };
    let allocation = run.assert_failure().stderr.split_once(heading);
    assert!(
        allocation.is_some_and(|(_, stack)| stack.contains("allocate_buffer")),
        "{run}"
    );
}

fn race_between_the_programs_threads_is_found(compiler: &str) {
    let run = run_under(&format!("{compiler}-thread"), "threads_race_for_a_counter");
    let reports = Vec::from_iter(run.stderr.split("WARNING: ThreadSanitizer").skip(1));
    let is_the_race = |report: &&str| report.contains("shared_count");
    assert!(
        !reports.is_empty() && reports.iter().all(is_the_race),
        "{run}"
    );
}

fn users_asan_options_are_kept() {
    let line = format!(
        "env ASAN_OPTIONS=exitcode=42 {LAUNCHER} checked-gcc-address write_lands_in_freed_memory"
    );
    (Host::offline().run(&line).assert_exit_code(42))
        .assert_message(&["writes 8 bytes", "AddressSanitizer"]);
}

fn pingpong_is_clean_under_valgrind(topology: Topology) {
    let line = format!("rxe-rs run -- {VALGRIND} ibv_rc_pingpong -g 0 -c -e -n 20");
    Network::new(topology).run_pair(&line);
}

fn stop_the_server(network: &Network, options: &str) -> Pair {
    let line = format!("rxe-rs run {options} -- ib_write_bw -x 0 -s 64 -D 600");
    let mut pair = network.start_pair(&line, RENDEZVOUS_PORT);
    (pair.client).wait_until("packets flow", |_| received(network) > 100);
    pair.server.signal(Signal::STOP);
    pair
}

fn received(network: &Network) -> u64 {
    counters::read(network.client(), "hw_counters/rcvd_pkts")
}

fn silent_peers_line_names_the_option() {
    let network = Network::new(Topology::ETHERNET);
    let pair = stop_the_server(&network, "--ack-timeout 10");
    let run = pair.client.finish();
    let has_all = |line: &&str| line.contains("timeout 10") && line.contains("--ack-timeout 0");
    assert!(run.messages().iter().any(has_all), "{run}");
}

/// The line comes after perftest's own timeout would have ended the connection.
fn connection_outlasts_a_stopped_host_with_no_ack_timeout() {
    let network = Network::new(Topology::ETHERNET);
    let mut pair = stop_the_server(&network, "--ack-timeout 0");
    (pair.client).wait_until("it has stalled", |it| {
        it.stderr().contains("will never time out")
    });
    let before = received(&network);
    pair.server.signal(Signal::CONT);
    (pair.client).wait_until("it goes on", |_| received(&network) > before + 100);
    pair.client.stop().assert_message(&["no longer does"]);
}

fn gdb_stops_at_a_breakpoint_and_nowhere_else() {
    let line = "rxe-rs run -- gdb -batch -ex 'break close_pair' -ex run -ex 'ignore 1 9' -ex continue \
                --args checked threads_pass_messages";
    let run = Host::offline().run(line);
    run.assert_prints("Breakpoint 1, close_pair")
        .assert_prints("exited normally");
}
