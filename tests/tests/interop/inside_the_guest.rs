//! rxe-rs on a machine that has a real RDMA device, which holds port 4791.

use rxe_rs_tests::{Machine, RdmaCore, Stack, Suite};

use crate::side::{GUEST, Side};

pub fn register(suite: &mut Suite) {
    suite.add(kernel_device_passes_our_c_program);
    suite.add_each(RdmaCore::ALL, both_devices_are_listed);
    suite.add_each(RdmaCore::ALL, kernel_device_still_runs_pingpong);
    suite.add_each(Stack::all(), ours_runs_pingpong_on_another_port);
    suite.add(port_held_by_the_kernel_points_to_udp_port);
}

/// This shows that `verify` expects what verbs do, and not merely what rxe-rs does.
fn kernel_device_passes_our_c_program() {
    let side = Side::kernel("ipv4");
    for service in ["rc", "uc", "ud"] {
        side.serve(&format!("verify -c {service} -m 1024"), &side)
            .assert_prints("verified");
    }
}

fn both_devices_are_listed(rdma_core: RdmaCore) {
    let output = GUEST.run(&rdma_core.select("rxe-rs run -- ibv_devices"));
    let rows = output.assert_success().stdout.lines().skip(2);
    let mut names: Vec<_> = rows
        .filter_map(|row| row.split_whitespace().next())
        .collect();
    names.sort_unstable();
    assert_eq!(names, ["rxe-rs", "rxe0"], "\n{output}");
}

#[track_caller]
fn check_pingpong(side: &Side) {
    for program in ["ibv_rc_pingpong -n 100", "ibv_ud_pingpong -n 100 -e"] {
        side.serve(program, side).assert_prints("\n100 iters in");
    }
}

fn kernel_device_still_runs_pingpong(rdma_core: RdmaCore) {
    check_pingpong(&Side::in_the_guest(
        &rdma_core.select("rxe-rs run --"),
        "rxe0",
    ));
}

fn ours_runs_pingpong_on_another_port(stack: Stack) {
    let launcher = format!("env RXE_RS_UDP_PORT=4792 {}", stack.line(""));
    check_pingpong(&Side::in_the_guest(&launcher, "rxe-rs"));
}

fn port_held_by_the_kernel_points_to_udp_port() {
    GUEST
        .run("rxe-rs run -- ibv_rc_pingpong -d rxe-rs -g 0")
        .assert_failure()
        .assert_prints("4791")
        .assert_prints("--udp-port");
}
