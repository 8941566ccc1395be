//! Checks arriving packets and brings each to its QP.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rxe_rs_packet::{Envelope, ImmDt, Operation, Packet, Service, icrc};
use rxe_rs_transport::{Counter, Host, QueuePair};

use super::{Qps, Resources};
use crate::link::Datagram;
use crate::sharing::{Member, Slot};

/// How long a held packet waits for a receive request.
const HOLD_TIME: Duration = Duration::from_millis(100);

/// UC and UD packets that came in a burst, faster than the program could poll and post again.
/// A NIC would have spread them out, so they wait while the program has completions to poll.
#[derive(Default)]
pub(super) struct Held {
    packets: VecDeque<(Instant, Envelope, Box<[u8]>)>,
    bytes: usize,
}

impl Held {
    pub fn deadline(&self) -> Option<Instant> {
        self.packets.front().map(|&(until, ..)| until)
    }
}

pub(super) fn handle_datagram(
    datagram: Datagram,
    member: &mut Member,
    qps: &mut Qps,
    resources: &mut Resources,
) {
    let Datagram {
        mut envelope,
        segment_len,
        bytes,
    } = datagram;
    if bytes.is_empty() {
        resources.count(Counter::Malformed);
    }
    for bytes in bytes.chunks(segment_len) {
        match Packet::parse(bytes) {
            Err(_) => resources.count(Counter::Malformed),
            Ok(packet) if Slot::of(packet.bth.dest_qp()) == member.slot() => {
                qps.accept(&packet, bytes, &mut envelope, resources)
            }
            Ok(packet) if member.pass_on(&envelope, &packet, bytes) => {}
            Ok(_) => resources.count(Counter::UnknownQp),
        }
        // The packets of a batch most likely have consecutive IDs.
        envelope.id = envelope.id.wrapping_add(1);
    }
}

pub(super) fn handle_passed_on(
    envelope: &Envelope,
    bytes: &[u8],
    qps: &mut Qps,
    resources: &mut Resources,
) {
    if let Ok(packet) = Packet::parse(bytes) {
        qps.accept(&packet, bytes, &mut { *envelope }, resources);
    }
}

fn lacks_receive(qp: &QueuePair, packet: &Packet, resources: &mut Resources) -> bool {
    let needs_one = packet.opcode.operation == Operation::Send || packet.get::<ImmDt>().is_some();
    needs_one && !qp.has_receive(resources)
}

impl Qps {
    #[inline]
    fn accept(
        &mut self,
        packet: &Packet,
        bytes: &[u8],
        envelope: &mut Envelope,
        resources: &mut Resources,
    ) {
        let Some(id) = icrc::verify(envelope, bytes) else {
            return resources.count(Counter::IcrcError);
        };
        envelope.id = id;
        if packet.opcode.service != Service::Rc && self.must_hold(packet, resources) {
            self.held
                .packets
                .push_back((resources.now + HOLD_TIME, *envelope, bytes.into()));
            self.held.bytes += bytes.len();
            self.release_held(resources);
        } else {
            self.deliver(packet, envelope, resources);
        }
    }

    fn must_hold(&self, packet: &Packet, resources: &mut Resources) -> bool {
        let is_outrun = self
            .entries
            .get(&packet.bth.dest_qp())
            .is_some_and(|entry| {
                lacks_receive(&entry.qp, packet, resources)
                    && !resources.cqs[entry.qp.spec().receive_cq.0].is_empty()
            });
        is_outrun || !self.held.packets.is_empty()
    }

    /// Delivers held packets in order, as far as they can be taken or can wait no longer.
    pub(super) fn release_held(&mut self, resources: &mut Resources) {
        while let Some((until, envelope, bytes)) = self.held.packets.pop_front() {
            if let Ok(packet) = Packet::parse(&bytes) {
                let may_wait = until > resources.now && self.held.bytes <= resources.socket_buffer;
                let entry = self.entries.get(&packet.bth.dest_qp());
                if may_wait
                    && entry.is_some_and(|entry| lacks_receive(&entry.qp, &packet, resources))
                {
                    return self.held.packets.push_front((until, envelope, bytes));
                }
                self.deliver(&packet, &envelope, resources);
            }
            self.held.bytes -= bytes.len();
        }
    }

    #[inline]
    fn deliver(&mut self, packet: &Packet, envelope: &Envelope, resources: &mut Resources) {
        let delivered = self.with(packet.bth.dest_qp(), resources, |qp, resources| {
            qp.handle_packet(packet, envelope, resources);
            if let Some(srq) = qp.spec().srq {
                resources.srqs[srq.0].check_limit();
            }
        });
        resources.count(if delivered.is_some() {
            Counter::Received
        } else {
            Counter::UnknownQp
        });
    }
}
