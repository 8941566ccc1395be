//! UC and UD packets that came in a burst, faster than the program could poll and post again.
//! A NIC would have spread them out, so they wait while the program has completions to poll.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rxe_rs_packet::{Envelope, ImmDt, Operation, Packet, Qpn, cnp};
use rxe_rs_transport::QueuePair;

use super::{Qps, Resources};

/// How long a packet waits for a receive request.
const HOLD_TIME: Duration = Duration::from_millis(100);

struct HeldPacket {
    until: Instant,
    qpn: Qpn,
    envelope: Envelope,
    bytes: Box<[u8]>,
}

#[derive(Default)]
pub(super) struct Held {
    packets: VecDeque<HeldPacket>,
    bytes: usize,
}

impl Held {
    pub fn deadline(&self) -> Option<Instant> {
        self.packets.front().map(|packet| packet.until)
    }
}

fn lacks_receive(qp: &QueuePair, packet: &Packet, resources: &mut Resources) -> bool {
    let needs_one = packet.opcode.operation == Operation::Send || packet.get::<ImmDt>().is_some();
    needs_one && !qp.has_receive(resources)
}

impl Qps {
    #[inline(always)]
    pub(super) fn deliver_or_hold(
        &mut self,
        qpn: Qpn,
        packet: &Packet,
        bytes: &[u8],
        envelope: &Envelope,
        resources: &mut Resources,
    ) {
        if !packet.opcode.service.is_reliable() && self.must_hold(qpn, packet, resources) {
            let until = resources.now + HOLD_TIME;
            self.held.packets.push_back(HeldPacket {
                until,
                qpn,
                envelope: *envelope,
                bytes: bytes.into(),
            });
            self.held.bytes += size_of::<HeldPacket>() + bytes.len();
            self.release_held(resources);
        } else {
            self.deliver(qpn, packet, envelope, resources);
        }
    }

    fn must_hold(&self, qpn: Qpn, packet: &Packet, resources: &mut Resources) -> bool {
        let is_outrun = self.entries.get(&qpn).is_some_and(|entry| {
            lacks_receive(&entry.qp, packet, resources)
                && entry
                    .qp
                    .spec()
                    .receive_cq
                    .is_some_and(|cq| !resources.cq(cq).is_empty())
        });
        is_outrun || !self.held.packets.is_empty()
    }

    /// Delivers held packets in order, as far as they can be taken or can wait no longer.
    #[inline]
    pub(super) fn release_held(&mut self, resources: &mut Resources) {
        if !self.held.packets.is_empty() {
            self.release_some(resources);
        }
    }

    #[cold]
    fn release_some(&mut self, resources: &mut Resources) {
        while let Some(held) = self.held.packets.pop_front() {
            if let Ok(packet) = Packet::parse(&held.bytes) {
                let may_wait =
                    held.until > resources.now && self.held.bytes <= resources.socket_buffer;
                let entry = self.entries.get(&held.qpn);
                if may_wait
                    && entry.is_some_and(|entry| lacks_receive(&entry.qp, &packet, resources))
                {
                    return self.held.packets.push_front(held);
                }
                self.deliver(held.qpn, &packet, &held.envelope, resources);
            }
            self.held.bytes -= size_of::<HeldPacket>() + held.bytes.len();
        }
    }

    #[inline]
    pub(super) fn deliver(
        &mut self,
        qpn: Qpn,
        packet: &Packet,
        envelope: &Envelope,
        resources: &mut Resources,
    ) {
        let delivered = self.with(qpn, resources, |qp, resources| {
            if envelope.traffic_class & cnp::ECN_BITS == cnp::ECN_CONGESTED
                && qp.handle_mark(packet, envelope.source, resources)
            {
                resources.send_notice(qp.attributes());
            }
            qp.handle_packet(packet, envelope, resources);
            if let Some(srq) = qp
                .shared_queue()
                .and_then(|(id, _)| resources.srqs.get_mut(id.0))
            {
                srq.check_limit();
            }
        });
        match delivered {
            Some(()) => resources.count_received(packet),
            None => resources.drop_stray(qpn, packet, envelope, self.has_had(qpn)),
        }
    }
}
