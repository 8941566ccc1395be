//! Choosing between io_uring and `sendmmsg`.

use std::fs;

use rxe_rs_tests::{Host, Machine, Network, RENDEZVOUS_PORT, Suite, Topology};

pub fn register(suite: &mut Suite) {
    suite.add(io_uring_is_the_default_and_mmsg_does_without_it);
    suite.add(auto_falls_back_in_silence_when_io_uring_is_refused);
    suite.add(uring_fails_with_a_message_when_io_uring_is_refused);
}

fn io_uring_is_the_default_and_mmsg_does_without_it() {
    for (launcher, expected) in [
        ("rxe-rs run", true),
        ("rxe-rs run --datapath uring", true),
        ("rxe-rs run --datapath mmsg", false),
        ("env RXE_RS_DATAPATH=mmsg rxe-rs run", false),
    ] {
        let host = Host::offline();
        let mut server = host.spawn(&format!("{launcher} -- ibv_rc_pingpong -g 0"));
        server.wait_until("it listens", |_| host.is_listening(RENDEZVOUS_PORT));
        let maps = fs::read_to_string(format!("/proc/{}/maps", server.id())).unwrap();
        assert_eq!(maps.contains("[io_uring]"), expected, "under `{launcher}`");
    }
}

fn auto_falls_back_in_silence_when_io_uring_is_refused() {
    let client = Network::new(Topology::ETHERNET).run_pair("refuse io_uring rxe-rs run -- verify");
    assert_eq!(client.assert_prints("verified").stderr, "");
}

fn uring_fails_with_a_message_when_io_uring_is_refused() {
    Host::offline()
        .run("refuse io_uring rxe-rs run --datapath uring -- ibv_rc_pingpong -g 0")
        .assert_failure()
        .assert_message(&["io_uring", "--datapath"]);
}
