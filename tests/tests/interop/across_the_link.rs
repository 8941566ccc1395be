//! rxe-rs on the host and the kernel's rxe in the guest, each as client and as server.

use rxe_rs_tests::perftest::reported_sizes;
use rxe_rs_tests::{Datapath, Output, Suite};

use crate::side::Side;

pub fn register(suite: &mut Suite) {
    let families = ["ipv4", "ipv6"];
    suite.add_matrix(families, Datapath::ALL, pingpong_passes);
    suite.add_matrix(families, Datapath::ALL, perftest_passes);
    suite.add_matrix(families, Datapath::ALL, every_byte_arrives);
    suite.add(lost_packets_are_made_good_with_a_peer_that_goes_back);
}

fn run_both_ways(family: &str, datapath: Datapath, programs: &[&str], check: impl Fn(&Output)) {
    let (ours, kernel) = (
        Side::ours_on_the_host(datapath, family),
        Side::kernel(family),
    );
    for program in programs {
        check(&ours.serve(program, &kernel));
        check(&kernel.serve(program, &ours));
    }
}

fn pingpong_passes(family: &str, datapath: Datapath) {
    let programs = [
        "ibv_rc_pingpong -n 100",
        "ibv_rc_pingpong -n 100 -e -m 4096 -s 10000",
        "ibv_uc_pingpong -n 100",
        "ibv_ud_pingpong -n 100",
    ];
    run_both_ways(family, datapath, &programs, |client| {
        client.assert_prints("\n100 iters in");
    });
}

fn perftest_passes(family: &str, datapath: Datapath) {
    // An emulated CPU has no steady frequency (-F), and can be slow to answer (-u).
    let programs = [
        "ib_write_bw -F -u 17 -n 100",
        "ib_read_bw -F -u 17 -n 100",
        "ib_atomic_bw -F -u 17 -n 100 -A FETCH_AND_ADD",
        "ib_atomic_lat -F -u 17 -n 100 -A CMP_AND_SWAP",
    ];
    run_both_ways(family, datapath, &programs, |client| {
        assert_eq!(reported_sizes(client).len(), 1, "\n{client}");
    });
}

fn every_byte_arrives(family: &str, datapath: Datapath) {
    let programs = [
        "verify -c rc -m 1024",
        "verify -c uc -m 1024",
        "verify -c ud",
    ];
    run_both_ways(family, datapath, &programs, |client| {
        client.assert_prints("verified");
    });
}

fn lost_packets_are_made_good_with_a_peer_that_goes_back() {
    let (ours, kernel) = (Side::ours_with_loss(), Side::kernel("ipv4"));
    let program = "verify -c rc -m 1024 -u 14 -l 20001";
    ours.serve(program, &kernel).assert_prints("verified");
    kernel.serve(program, &ours).assert_prints("verified");
}
