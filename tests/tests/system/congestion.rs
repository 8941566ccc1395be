//! ECN marks and CNPs between two hosts.

use rxe_rs_tests::{Capture, Machine, Network, Offloads, Suite, Topology, counters};

pub fn register(suite: &mut Suite) {
    suite.add_each(["ip", "ip6"], marks_are_answered_with_cnps);
}

fn marks_are_answered_with_cnps(family: &str) {
    let gid_index = usize::from(family == "ip6");
    let network = Network::new(Topology::Veth {
        mtu: 1500,
        offloads: Offloads::Off,
    });
    // As a switch would, it marks only packets that say that they can take it.
    // Debian's nft cannot set an IPv6 header's ECN by name.
    let mark = ["ip ecn set ce", "@nh,0,16 set 0x6030"][gid_index];
    network.server().administer(&format!(
        "nft add table {family} switch
         nft add chain {family} switch in '{{ type filter hook prerouting priority 0; }}'
         nft add rule {family} switch in {family} ecn ect0 numgen inc mod 20 0 {mark}"
    ));
    let capture = Capture::start(&network);
    network
        .run_pair(&format!("rxe-rs run -- verify -g {gid_index} -l 20001"))
        .assert_prints("verified");
    capture.finish();
    let sent = counters::read(network.server(), "hw_counters/np_cnp_sent");
    let handled = counters::read(network.client(), "hw_counters/rp_cnp_handled");
    assert!((1..=sent).contains(&handled), "{handled} of {sent}");
    let line = format!(
        "tcpdump -nr {} 'udp[8] = 0x81 or ip6[48] = 0x81'",
        Capture::FILE
    );
    let cnps = network.client().run(&line).stdout;
    assert_eq!(cnps.matches("length 32").count() as u64, sent);
}
