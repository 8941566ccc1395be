//! Checks arriving packets, and brings each to its QP, its group, the CM or another process.

use rxe_rs_packet::mad::QP1;
use rxe_rs_packet::{Envelope, MULTICAST_QP, Packet, icrc};
use rxe_rs_transport::{Counter, Host};

use super::{Qps, Resources};
use crate::cm::Cm;
use crate::link::Datagram;
use crate::mad::Agents;
use crate::sharing::{Member, Slot};

pub(super) struct Ingress<'a> {
    pub qps: &'a mut Qps,
    pub resources: &'a mut Resources,
    pub cm: &'a mut Cm,
    pub agents: &'a mut Agents,
    pub member: &'a mut Member,
}

impl Ingress<'_> {
    pub fn handle_datagram(&mut self, datagram: Datagram) {
        let Datagram {
            mut envelope,
            segment_len,
            bytes,
            ..
        } = datagram;
        if bytes.is_empty() {
            self.resources.count(Counter::Malformed);
        }
        for bytes in bytes.chunks(segment_len) {
            self.handle_packet(&mut envelope, bytes, false);
            // The packets of a batch most likely have consecutive IDs.
            envelope.id = envelope.id.wrapping_add(1);
        }
    }

    pub fn handle_passed_on(&mut self, mut envelope: Envelope, bytes: &[u8]) {
        self.handle_packet(&mut envelope, bytes, true);
    }

    #[inline]
    fn handle_packet(&mut self, envelope: &mut Envelope, bytes: &[u8], was_passed_on: bool) {
        let Ok(packet) = Packet::parse(bytes) else {
            return self.resources.count(Counter::Malformed);
        };
        let qpn = packet.bth.dest_qp();
        if (qpn == MULTICAST_QP) != envelope.destination.ip().is_multicast() {
            return self.resources.count(Counter::Foreign);
        }
        if Slot::of(qpn) != self.member.slot() && qpn != QP1 && qpn != MULTICAST_QP {
            if !self.member.handle_probe(&packet)
                && (was_passed_on || !self.member.pass_on(Slot::of(qpn), envelope, bytes))
            {
                self.resources.count(Counter::UnknownQp);
            }
            return;
        }
        let Some(id) = icrc::verify(envelope, bytes) else {
            return self.resources.count(Counter::IcrcError);
        };
        envelope.id = id;
        self.resources.counters[Counter::ReceivedBytes as usize] += bytes.len() as u64;
        match qpn {
            QP1 => self.handle_mad(&packet, envelope, bytes, was_passed_on),
            MULTICAST_QP => {
                let mut index = 0;
                while let Some(member) = self.qps.groups.member(envelope.destination, index) {
                    self.qps
                        .deliver_or_hold(member, &packet, bytes, envelope, self.resources);
                    index += 1;
                }
            }
            _ => self
                .qps
                .deliver_or_hold(qpn, &packet, bytes, envelope, self.resources),
        }
    }
}
