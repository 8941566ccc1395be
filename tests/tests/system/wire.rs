//! What other people's decoders make of our packets.

use std::collections::BTreeSet;

use rxe_rs_tests::{Capture, Datapath, Machine, Network, Offloads, Suite, Topology};

/// Prints the ICRC that each packet has, and the one that scapy gives it.
const SCAPY: &str = "
import sys
from scapy.contrib.roce import BTH
from scapy.utils import rdpcap
for frame in rdpcap(sys.argv[1]):
    if BTH in frame:
        print(frame.original[-4:].hex(), frame[BTH].compute_icrc(None).hex())
";

pub fn register(suite: &mut Suite) {
    suite.add_matrix(["ipv4", "ipv6"], Datapath::ALL, tshark_decodes_every_opcode);
    suite.add_each(Datapath::ALL, scapy_computes_the_same_icrc);
}

/// Leaves a capture of every opcode on the client.
fn capture_every_opcode(family: &str, datapath: Datapath) -> Network {
    // Otherwise the capture would hold whole batches.
    let network = Network::new(Topology::Veth {
        mtu: 1500,
        offloads: Offloads::Off,
    });
    let gid_index = usize::from(family == "ipv6");
    let capture = Capture::start(&network);
    for service in ["rc", "uc", "ud"] {
        let program = format!("verify -c {service} -g {gid_index} -l 20001");
        network.run_pair(&datapath.line(&program));
    }
    capture.finish();
    network
}

fn tshark_decodes_every_opcode(family: &str, datapath: Datapath) {
    let network = capture_every_opcode(family, datapath);
    let fields = "-e infiniband.bth.opcode -e ip.version -e udp.checksum.status -e _ws.malformed";
    // tshark guesses at what a random payload holds, and blames the packet if it guessed wrong.
    let options = "--disable-protocol rpcordma --disable-heuristic eth_over_ib \
                   --disable-heuristic mellanox_eoib -o udp.check_checksum:TRUE";
    let output = network.client().run(&format!(
        "tshark -n -r {} {options} -Y 'udp.dstport != 9' -T fields {fields}",
        Capture::FILE
    ));

    const GOOD_CHECKSUM: &str = "1";
    let mut seen = BTreeSet::new();
    for (index, row) in output.assert_success().stdout.lines().enumerate() {
        let [opcode, version, GOOD_CHECKSUM, ""] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("packet {} is flawed: {row:?} for {fields}", index + 1);
        };
        assert_eq!(format!("ipv{version}"), family);
        seen.insert(opcode.parse::<u8>().expect("the packet has a BTH"));
    }
    let (rc, uc, ud) = (0x00..=0x14, 0x20..=0x2B, 0x64..=0x65);
    assert_eq!(seen, rc.chain(uc).chain(ud).collect());
}

fn scapy_computes_the_same_icrc(datapath: Datapath) {
    let network = capture_every_opcode("ipv4", datapath);
    let line = format!("python3 -c '{SCAPY}' {}", Capture::FILE);
    let output = network.client().run(&line);
    let rows: Vec<_> = output.assert_success().stdout.lines().collect();
    assert!(rows.len() > 1000, "packets are missing\n{output}");
    for (index, row) in rows.iter().enumerate() {
        let (ours, scapys) = row.split_once(' ').expect("two columns");
        assert_eq!(ours, scapys, "in packet {}", index + 1);
    }
}
