//! Only what is missing is sent again, unless one side is a go-back-N device.

use rxe_rs_packet::{Mtu, Packet, Psn};
use rxe_rs_transport::*;

use crate::node::{Node, SEND_CQ};
use crate::reliable::{WRITE, attributes, pair, post};

const PACKETS: u32 = 20;
/// The byte of the BTH that has our hints.
const HINT: usize = 4;

fn psn(packet: &[u8]) -> u32 {
    Packet::parse(packet).unwrap().bth.psn().get()
}

/// Loses the first copy of these packets of a WRITE. Returns the PSNs that each later round sends.
fn rounds_after_losing(nodes: &mut [Node; 2], lost: &[u32], hints_pass: bool) -> Vec<Vec<u32>> {
    let [requester, responder] = nodes;
    let len = PACKETS as usize * 1024;
    fastrand::fill(&mut requester.host.region.0.borrow_mut()[..len]);
    let carry = |packets: Vec<Vec<u8>>, to: &mut Node| {
        for mut packet in packets {
            packet[HINT] *= u8::from(hints_pass);
            to.receive(&packet);
        }
    };
    post(requester, WRITE, len as u32, SendFlags::empty());
    let (mut packets, mut rounds) = (requester.transmit(), Vec::new());
    packets.retain(|packet| !lost.contains(&(psn(packet) % PACKETS)));
    while !packets.is_empty() {
        carry(packets, responder);
        carry(responder.transmit(), requester);
        packets = requester.transmit();
        rounds.push(Vec::from_iter(packets.iter().map(|it| psn(it) % PACKETS)));
    }
    let completion = requester.host.completions[SEND_CQ.0].pop();
    assert_eq!(completion.map(|it| it.status), Some(Status::Success));
    assert!(requester.host.region.0 == responder.host.region.0);
    rounds.pop();
    rounds
}

fn nodes() -> [Node; 2] {
    pair(attributes(Mtu::M1024, Psn::new(0), 1), 1 << 20)
}

#[test]
fn only_gaps_are_sent_again_and_all_at_once_when_the_peer_is_known() {
    let mut nodes = nodes();
    let mut rounds = || rounds_after_losing(&mut nodes, &[3, 4, 10], true);
    assert_eq!(rounds(), [vec![3, 4], vec![10]]);
    assert_eq!(rounds(), [vec![3, 4, 10]]);
}

#[test]
fn with_no_hints_the_requester_goes_back() {
    let rounds = rounds_after_losing(&mut nodes(), &[3, 4, 10], false);
    assert_eq!(rounds, [Vec::from_iter(3..PACKETS)]);
}
