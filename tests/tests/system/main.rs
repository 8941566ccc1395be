//! Stock RDMA programs and our C programs, run through the release build by an ordinary user.

mod adversary;
mod behaviour;
mod checkers;
mod cli;
mod cluster;
mod cm_processes;
mod cm_programs;
mod cm_trace;
mod cm_wire;
mod congestion;
mod datapaths;
mod device;
mod devices;
mod discovery;
mod doctor;
mod extended;
mod fabric;
mod faults;
mod findings;
mod hangs;
mod hold;
mod infiniband;
mod inspection;
mod install;
mod interfaces;
mod isolation;
mod live_faults;
mod local_link;
mod loss;
mod lost_device;
mod machines;
mod manual;
mod messages;
mod middleware;
mod mistakes;
mod networks;
mod observers;
mod perftest;
mod pingpong;
mod pinning;
mod profiles;
mod rdma_core_suite;
mod require_traffic;
mod robustness;
mod security;
mod sharing;
mod verdicts;
mod verify;
mod views;
mod watching;
mod whole_nic;
mod wide;
mod wire;

use std::process::ExitCode;

use rxe_rs_tests::Suite;

/// The parts of a name that leave a test to `tests/wide`.
const WIDE: &[&str] = &[
    // These need conda-forge, PyPI, Docker or more builds.
    "newest",
    "wide::",
    "install::",
    "robustness::",
    "/clang",
    "::gdb_",
    "machines::gvisor",
    // These are slow.
    "adversary::corrected_twin_",
    "behaviour::limit_",
    "cm_behaviour::ten_thousand_cycles",
    "faults::rping_and_verify_pass_for_each_seed",
    "perftest::passes_at_all_sizes",
    "perftest::passes_in_both_directions_at_once",
    "perftest::passes_with_its_defaults_on_one_host",
    "sharing::sixteen_pairs",
    // These repeat a test on one more link.
    "/veth1280",
    "/veth9000_no_offloads",
];

fn main() -> ExitCode {
    let mut suite = Suite::default();
    cli::register(&mut suite);
    require_traffic::register(&mut suite);
    lost_device::register(&mut suite);
    device::register(&mut suite);
    discovery::register(&mut suite);
    networks::register(&mut suite);
    observers::register(&mut suite);
    messages::register(&mut suite);
    datapaths::register(&mut suite);
    behaviour::register(&mut suite);
    pingpong::register(&mut suite);
    verify::register(&mut suite);
    wire::register(&mut suite);
    local_link::register(&mut suite);
    views::register(&mut suite);
    congestion::register(&mut suite);
    loss::register(&mut suite);
    sharing::register(&mut suite);
    isolation::register(&mut suite);
    devices::register(&mut suite);
    fabric::register(&mut suite);
    cluster::register(&mut suite);
    infiniband::register(&mut suite);
    profiles::register(&mut suite);
    whole_nic::register(&mut suite);
    live_faults::register(&mut suite);
    hold::register(&mut suite);
    extended::register(&mut suite);
    rdma_core_suite::register(&mut suite);
    middleware::register(&mut suite);
    perftest::register(&mut suite);
    cm_processes::register(&mut suite);
    cm_programs::register(&mut suite);
    cm_trace::register(&mut suite);
    cm_wire::register(&mut suite);
    mistakes::register(&mut suite);
    adversary::register(&mut suite);
    pinning::register(&mut suite);
    interfaces::register(&mut suite);
    machines::register(&mut suite);
    verdicts::register(&mut suite);
    findings::register(&mut suite);
    checkers::register(&mut suite);
    hangs::register(&mut suite);
    faults::register(&mut suite);
    inspection::register(&mut suite);
    watching::register(&mut suite);
    doctor::register(&mut suite);
    manual::register(&mut suite);
    install::register(&mut suite);
    security::register(&mut suite);
    robustness::register(&mut suite);
    wide::register(&mut suite);
    suite.keep_chosen_half(WIDE);
    suite.run()
}
