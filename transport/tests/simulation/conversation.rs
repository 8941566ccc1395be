//! In a quick exchange, one ACK stands for many unsignalled messages.

use std::time::Instant;

use rxe_rs_packet::{Mtu, Operation, Psn, Service};
use rxe_rs_transport::*;

use crate::node::Node;
use crate::reliable::{WRITE, attributes, deliver, post};

fn acks_in_100_exchanges(flags: SendFlags) -> usize {
    let (attributes, now) = (attributes(Mtu::M1024, Psn::new(0), 1), Instant::now());
    let node = |()| Node::with_signals(false, Service::Rc, attributes, vec![0; 8], 1 << 20, now);
    let mut nodes = [(); 2].map(node);
    let mut acks = 0;
    for _ in 0..200 {
        let [speaker, listener] = &mut nodes;
        post(speaker, WRITE, 8, flags);
        let packets = deliver(speaker, listener);
        acks += packets.iter().filter(|&&it| it == Operation::Ack).count();
        nodes.reverse();
    }
    acks
}

#[test]
fn only_signalled_messages_get_an_ack_each() {
    assert_eq!(acks_in_100_exchanges(SendFlags::SIGNALED), 199);
    assert!((4..10).contains(&acks_in_100_exchanges(SendFlags::empty())));
}
