//! Our connection manager against the kernel's, each as client and as server.

use rxe_rs_tests::{Datapath, Guest, Machine, Pair, Suite, cm};

use crate::side::GUEST;

pub fn register(suite: &mut Suite) {
    let families = ["ipv4", "ipv6"];
    suite.add_matrix(families, Datapath::ALL, rping_passes);
    suite.add_matrix(families, Datapath::ALL, ucmatose_passes);
    suite.add_matrix(families, Datapath::ALL, udaddy_passes);
}

/// Each line is completed by the server's address. The client must print `result`.
fn run_both_ways(family: &str, datapath: Datapath, server: &str, client: &str, result: &str) {
    let (ours, kernels) = match family {
        "ipv4" => (Guest::HOST_ADDRESS, Guest::ADDRESS),
        _ => ("2001:db8::1", "2001:db8::2"),
    };
    let our_server = datapath.line(&format!("{server} {ours}"));
    cm::start_pair(
        &GUEST.host,
        &our_server,
        &*GUEST,
        &format!("{client} {ours}"),
    )
    .succeed()
    .assert_prints(result);

    let mut server = GUEST.spawn(&format!("{server} {kernels}"));
    server.wait_until("it listens", |_| {
        GUEST
            .run("rdma resource show cm_id")
            .stdout
            .contains("LISTEN")
    });
    let client = GUEST
        .host
        .spawn(&datapath.line(&format!("{client} {kernels}")));
    Pair { server, client }.succeed().assert_prints(result);
}

fn rping_passes(family: &str, datapath: Datapath) {
    let [server, client] = ["-s", "-c"].map(|role| format!("rping {role} -V -v -C 10 -S 3000 -a"));
    run_both_ways(family, datapath, &server, &client, "rdma-ping-9:");
}

fn ucmatose_passes(family: &str, datapath: Datapath) {
    let (server, client) = ("ucmatose -c 4 -b", "ucmatose -c 4 -s");
    run_both_ways(family, datapath, server, client, "data transfers complete");
}

fn udaddy_passes(family: &str, datapath: Datapath) {
    run_both_ways(
        family,
        datapath,
        "udaddy -b",
        "udaddy -s",
        "data transfers complete",
    );
}
