//! libfabric, UCX and Open MPI. Each could fall back to TCP, so each test also counts RoCE bytes.

use rxe_rs_tests::{Host, Machine, Network, Suite, Topology};

pub fn register(suite: &mut Suite) {
    suite.add_each(["msg", "rdm", "dgram"], libfabric_pingpong_checks_its_data);
    // rc_v is rc_verbs, with ud_verbs to set up its connections.
    suite.add_matrix(
        ["rc_v", "ud_verbs"],
        ["tag_bw", "ucp_put_bw", "ucp_get", "ucp_fadd", "ucp_cswap"],
        ucx_perftest_passes,
    );
    suite.add(mpi_collectives_are_right_on_four_ranks);
}

#[track_caller]
fn assert_carries(host: &Host, least_bytes: u64, traffic: impl FnOnce()) {
    host.administer(
        "nft 'add table inet roce; add chain inet roce out { type filter hook output priority 0; }; \
         add rule inet roce out udp dport 4791 counter'",
    );
    traffic();
    let rules = host.administer("nft list table inet roce");
    let bytes = rules
        .split_whitespace()
        .skip_while(|word| *word != "bytes")
        .nth(1);
    assert!(
        bytes.is_some_and(|bytes| bytes.parse::<u64>().unwrap() >= least_bytes),
        "{rules}"
    );
}

fn libfabric_pingpong_checks_its_data(endpoint: &str) {
    const PORT: u16 = 47592;
    let network = Network::new(Topology::ETHERNET);
    let size = if endpoint == "dgram" { 1024 } else { 65536 };
    let line = format!("rxe-rs run -- fi_pingpong -p verbs -e {endpoint} -c -I 20 -S {size}");
    assert_carries(network.client(), 20 * size, || {
        network
            .start_pair(&line, PORT)
            .succeed()
            .assert_prints("=20");
    });
}

fn ucx_perftest_passes(transport: &str, test: &str) {
    const PORT: u16 = 13337;
    let network = Network::new(Topology::ETHERNET);
    let line =
        format!("env UCX_TLS={transport} rxe-rs run -- ucx_perftest -t {test} -n 200 -w 10 -s 8");
    assert_carries(network.client(), 200 * 8, || {
        network
            .start_pair(&line, PORT)
            .succeed()
            .assert_prints("Final:");
    });
}

fn mpi_collectives_are_right_on_four_ranks() {
    let network = Network::new(Topology::OneHost);
    let line = "env UCX_TLS=rc_v,self rxe-rs run -- mpirun -n 4 --oversubscribe \
                --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self collectives";
    assert_carries(network.server(), 4 * 3 * 200_000, || {
        let run = network.server().run(line);
        run.assert_success();
        for rank in 0..4 {
            run.assert_prints(&format!("rank {rank} is right"));
        }
    });
}
