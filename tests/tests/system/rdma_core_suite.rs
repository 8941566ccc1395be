//! rdma-core's own tests, as the distribution installs them with pyverbs.

use rxe_rs_tests::{Datapath, Machine, Network, Suite, Topology};

/// They ask for what only some hardware has, or for what the machine may lack.
const REASONS_TO_SKIP: [&str; 11] = [
    "dmabuf",
    "/dev/dri",
    "cuda",
    "huge pages",
    "Huge pages",
    "by root",
    "QP type 8",
    // The tag matching tests, whose CQ has tag fields.
    "Extended CQ is not supported",
    "Importing a device",
    "object imports",
    "is InfiniBand , skip RoCE test",
];

pub fn register(suite: &mut Suite) {
    suite.add_each(Datapath::ALL, passes_or_skips_for_a_known_reason);
    suite.add(passes_on_infiniband);
}

fn passes_or_skips_for_a_known_reason(datapath: Datapath) {
    check(&datapath.line(""));
}

fn passes_on_infiniband() {
    check("rxe-rs cluster --link-layer infiniband --");
}

fn check(launcher: &str) {
    let network = Network::new(Topology::OneHost);
    let host = network.server();
    let unpack = "cp -rL /usr/share/doc/rdma-core/tests /tmp && cd /tmp/tests && gunzip -q *.gz && rm test_mlx5* test_efa*";
    host.run(&format!("sh -c '{unpack}'")).assert_success();
    let run = host.run(&format!(
        "{launcher} /usr/bin/python3 /tmp/tests/run_tests.py -v"
    ));
    run.assert_exit_code(0);

    let skips: Vec<_> = run
        .stderr
        .lines()
        .filter_map(|line| Some(line.split_once("... skipped ")?.1))
        .collect();
    for skip in &skips {
        assert!(
            REASONS_TO_SKIP.iter().any(|reason| skip.contains(reason)),
            "{skip}\n{run}"
        );
    }
    let ran = run.stderr.lines().find_map(|line| {
        line.strip_prefix("Ran ")?
            .split(' ')
            .next()?
            .parse::<usize>()
            .ok()
    });
    assert!(ran.is_some_and(|ran| ran - skips.len() >= 135), "\n{run}");
}
