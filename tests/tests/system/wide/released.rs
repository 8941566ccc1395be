//! Processes of the last release and of this build, on one address and port.

use std::collections::VecDeque;
use std::fmt;

use rxe_rs_tests::{
    Host, Machine, Network, Pair, Process, RENDEZVOUS_PORT, Suite, Tally, Topology, built, cm,
    wait_until,
};

const ADDRESS: &str = "192.0.2.1";

#[derive(Clone, Copy)]
enum Build {
    Released,
    Current,
}

pub fn register(suite: &mut Suite) {
    const BOTH: [Build; 2] = [Build::Released, Build::Current];
    suite.add_matrix(BOTH, BOTH, programs_pass_by_first_to_join_and_server);
    suite.add_matrix(BOTH, BOTH, connection_lasts_while_others_come_and_go);
}

impl Build {
    fn other(self) -> Self {
        match self {
            Self::Released => Self::Current,
            Self::Current => Self::Released,
        }
    }

    fn line(self, program: &str) -> String {
        match self {
            Self::Released => {
                // `tests/build-released` makes it.
                built("debug/released/rxe-rs");
                format!("/run/rxe-rs-debug/released/rxe-rs run -- {program}")
            }
            Self::Current => format!("rxe-rs run -- {program}"),
        }
    }

    /// Returns once the process has its share of the port.
    fn start_idle(self, host: &Host, cm_port: u16) -> Process {
        let mut idle = host.spawn(&self.line(&format!("cm-peer listen 0.0.0.0 {cm_port}")));
        idle.wait_for_stdout("listening");
        idle
    }

    /// This build is the server, and the other is the client.
    fn start_pingpong(self, host: &Host, program: &str) -> Pair {
        let client = self.other().line(&format!("{program} {ADDRESS}"));
        Pair::start(host, &self.line(program), RENDEZVOUS_PORT, host, &client)
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Released => "released",
            Self::Current => "current",
        })
    }
}

/// UD loses what is misdirected while the port is rearranged, so here the others come and go
/// between the programs.
fn programs_pass_by_first_to_join_and_server(first: Build, server: Build) {
    let network = Network::new(Topology::OneHost);
    let host = network.server();
    let mut idle = VecDeque::from([first.start_idle(host, 7000)]);
    for (newcomer, cm_port) in [first.other(), first].into_iter().zip(7001..) {
        idle.push_back(newcomer.start_idle(host, cm_port));
        for service in ["rc", "ud"] {
            let program = format!("ibv_{service}_pingpong -g 0 -e -s 512 -n 200");
            let pair = server.start_pingpong(host, &program);
            pair.succeed().assert_prints("200 iters in");
        }
        let rping =
            |build: Build, role| build.line(&format!("rping {role} -a {ADDRESS} -V -v -C 3"));
        let pair = cm::start_pair(
            host,
            &rping(server, "-s"),
            host,
            &rping(server.other(), "-c"),
        );
        pair.succeed().assert_prints("rdma-ping-2:");
        idle.pop_front();
    }
}

fn connection_lasts_while_others_come_and_go(first: Build, server: Build) {
    let network = Network::new(Topology::OneHost);
    let host = network.server();
    let mut idle = VecDeque::from([first.start_idle(host, 7000)]);
    // The tally sees no packet that goes through shared memory.
    let program = "env RXE_RS_LOCAL_LINK=udp ibv_rc_pingpong -g 0 -e -s 1 -n 2000000000";
    let mut pair = server.start_pingpong(host, program);
    let tally = Tally::start(host);
    let mut assert_traffic_goes_on = || {
        let enough = tally.packets() + 1000;
        wait_until("packets flow", || {
            pair.is_over() || tally.packets() > enough
        });
        let failed = pair.is_over();
        assert!(!failed, "{}\n{}", pair.server.stop(), pair.client.stop());
    };
    let newcomers = [first.other(), first, first, first.other(), first.other()];
    for (newcomer, cm_port) in newcomers.into_iter().zip(7001..) {
        idle.push_back(newcomer.start_idle(host, cm_port));
        assert_traffic_goes_on();
        idle.pop_front();
        assert_traffic_goes_on();
    }
}
