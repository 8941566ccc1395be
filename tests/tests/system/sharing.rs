//! Many processes on one address and port.

use std::collections::VecDeque;
use std::ops::RangeFrom;

use rxe_rs_tests::{Datapath, Network, Pair, Signal, Suite, Topology};

const SURVIVORS: usize = 16;
const VICTIMS: usize = 4;
const KILLS: usize = 24;

pub fn register(suite: &mut Suite) {
    let topologies = [Topology::OneHost, Topology::ETHERNET];
    suite.add_matrix(
        topologies,
        Datapath::ALL,
        sixteen_pairs_finish_while_others_are_killed,
    );
    suite.add_matrix(
        topologies,
        Datapath::ALL,
        stopped_processes_do_not_stall_the_others,
    );
    suite.add_matrix(
        topologies,
        Datapath::ALL,
        concurrent_pairs_get_only_their_own_bytes,
    );
}

/// Starts pairs on one network, each with a TCP port of its own.
struct Launcher {
    network: Network,
    datapath: Datapath,
    ports: RangeFrom<u16>,
}

impl Launcher {
    fn new(topology: Topology, datapath: Datapath) -> Self {
        Self {
            network: Network::new(topology),
            datapath,
            ports: 20000..,
        }
    }

    fn start(&mut self, program: &str) -> Pair {
        let port = self.ports.next().expect("ports do not run out");
        let line = self.datapath.line(&format!("{program} -p {port}"));
        self.network.start_pair(&format!("stdbuf -oL {line}"), port)
    }

    /// Returns once its QPs are connected.
    fn start_endless_pingpong(&mut self) -> Pair {
        let mut pair = self.start("ibv_rc_pingpong -g 0 -e -n 2000000000");
        pair.client.wait_for_stdout("remote address");
        pair
    }
}

fn sixteen_pairs_finish_while_others_are_killed(topology: Topology, datapath: Datapath) {
    const SURVIVOR: &str = "ibv_rc_pingpong -g 0 -e -n 3000";
    let mut launcher = Launcher::new(topology, datapath);
    // The first victims are the first to bind the port.
    let mut victims: VecDeque<_> = (0..VICTIMS)
        .map(|_| launcher.start_endless_pingpong())
        .collect();
    let mut survivors: Vec<_> = (0..SURVIVORS).map(|_| launcher.start(SURVIVOR)).collect();

    for _ in 0..KILLS {
        // Replacing those that have finished keeps the count up on a machine of any speed.
        for survivor in &mut survivors {
            if survivor.is_over() {
                let finished = std::mem::replace(survivor, launcher.start(SURVIVOR));
                finished.succeed().assert_prints("3000 iters in");
            }
        }
        let mut victim = victims.pop_front().expect("each victim is replaced");
        let lived = !victim.is_over();
        let (server, client) = (victim.server.stop(), victim.client.stop());
        assert!(
            lived,
            "a pair failed before it was killed\n{server}\n{client}"
        );
        victims.push_back(launcher.start_endless_pingpong());
    }
    drop(victims);
    for survivor in survivors {
        survivor.succeed().assert_prints("3000 iters in");
    }
}

fn stopped_processes_do_not_stall_the_others(topology: Topology, datapath: Datapath) {
    let mut launcher = Launcher::new(topology, datapath);
    let [killed, stopped] = [(); 2].map(|()| launcher.start_endless_pingpong());
    stopped.server.signal(Signal::STOP);
    stopped.client.signal(Signal::STOP);
    launcher.start("verify").succeed().assert_prints("verified");

    // Sockets that close make the kernel renumber the rest, and a stopped process cannot help.
    let running = launcher.start("verify -b 32");
    drop(killed);
    running.succeed().assert_prints("verified");
    launcher.start("verify").succeed().assert_prints("verified");
}

fn concurrent_pairs_get_only_their_own_bytes(topology: Topology, datapath: Datapath) {
    let mut launcher = Launcher::new(topology, datapath);
    let programs = [
        "rc -m 256",
        "rc -m 1024",
        "uc -m 512",
        "uc -m 1024",
        "ud -m 512",
        "ud -m 1024",
    ];
    let pairs = programs.map(|options| launcher.start(&format!("verify -b 16 -c {options}")));
    for pair in pairs {
        pair.succeed().assert_prints("verified");
    }
}
