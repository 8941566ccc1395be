//! What tshark makes of our CM messages.

use std::collections::BTreeSet;

use rxe_rs_tests::{Capture, Machine, Network, Offloads, Suite, Topology, cm};

pub fn register(suite: &mut Suite) {
    suite.add_each(["ipv4", "ipv6"], tshark_decodes_the_cm_messages);
}

fn tshark_decodes_the_cm_messages(family: &str) {
    let network = Network::new(Topology::Veth {
        mtu: 1500,
        offloads: Offloads::Off,
    });
    let (address, source, ip_field) = match family {
        "ipv4" => ("192.0.2.1", "192.0.2.2", "sip4"),
        _ => ("2001:db8::1", "2001:db8::2", "sip6"),
    };
    let (server, client) = (network.server(), network.client());
    let capture = Capture::start(&network);
    let _listener = cm::start_server(server, &format!("rxe-rs run -- cm-peer listen {address} 1"));
    for program in ["ucmatose -p 7000", "udaddy"] {
        let line = |flag| format!("rxe-rs run -- {program} {flag} {address}");
        cm::start_pair(server, &line("-b"), client, &line("-s")).succeed();
    }
    let refused = client.run(&format!("rxe-rs run -- cm-peer connect {address} 7000 1"));
    refused.assert_prints("REJECTED");
    capture.finish();

    let output = client.run(&format!(
        "tshark -n -r {} -Y 'infiniband.bth.destqp == 1' -T fields -e _ws.malformed \
         -e infiniband.mad.attributeid -e infiniband.cm.req.serviceid.dport \
         -e infiniband.cm.req.ip_cm.{ip_field} -e infiniband.cm.rej.reason",
        Capture::FILE
    ));
    let rows = output.assert_success().stdout.lines();
    let seen: BTreeSet<_> = rows
        .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    let request = format!("0x0010 {:#06x} {source}", 7000);
    let (reject, reply, ready) = ("0x0012 0x0008", "0x0013", "0x0014");
    let (disconnect, lookup) = (["0x0015", "0x0016"], ["0x0017", "0x0018"]);
    let expected = [&[&request, reject, reply, ready][..], &disconnect, &lookup].concat();
    assert_eq!(Vec::from_iter(seen), expected, "\n{output}");
}
