//! Checks arriving packets, and brings each to its QP, its group, the CM or another process.

use rxe_rs_packet::mad::QP1;
use rxe_rs_packet::{Envelope, MULTICAST_QP, Packet, Service, cnp, icrc};
use rxe_rs_transport::{Counter, Host};

use super::{Qps, Resources, Xrc};
use crate::cm::Cm;
use crate::link::Datagram;
use crate::mad::Agents;
use crate::sharing::{Member, Slot};

pub(super) struct Ingress<'a> {
    pub qps: &'a mut Qps,
    pub resources: &'a mut Resources,
    pub cm: &'a mut Cm,
    pub agents: &'a mut Agents,
    pub xrc: &'a mut Xrc,
    pub member: &'a mut Member,
}

/// How a packet came.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Socket,
    /// From the socket of another process.
    PassedOn,
    /// Through memory, so that it has no ICRC to check.
    Sound,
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
            self.handle_packet(&mut envelope, bytes, Way::Socket);
            // The packets of a batch most likely have consecutive IDs.
            envelope.id = envelope.id.wrapping_add(1);
        }
    }

    pub fn handle_sound_packet(&mut self, mut envelope: Envelope, bytes: &[u8]) {
        self.handle_packet(&mut envelope, bytes, Way::Sound);
    }

    pub fn handle_packet(&mut self, envelope: &mut Envelope, bytes: &[u8], way: Way) {
        let packet = Packet::parse(bytes).ok();
        let dest_qp = packet.map(|packet| packet.bth.dest_qp());
        let Some(qpn) = dest_qp.or_else(|| cnp::parse(bytes)) else {
            return self.resources.count(Counter::Malformed);
        };
        if (qpn == MULTICAST_QP) != envelope.destination.ip().is_multicast() {
            return self.resources.count(Counter::Foreign);
        }
        if Slot::of(qpn) != self.member.slot() && qpn != QP1 && qpn != MULTICAST_QP {
            let is_taken = packet.is_some_and(|packet| self.member.handle_probe(&packet))
                || way == Way::Socket && self.member.pass_on(Slot::of(qpn), envelope, bytes);
            if !is_taken {
                self.resources.count(Counter::UnknownQp);
            }
            return;
        }
        if way != Way::Sound {
            let Some(id) = icrc::verify(envelope, bytes) else {
                return self.resources.count(Counter::IcrcError);
            };
            envelope.id = id;
        }
        let Some(packet) = &packet else {
            let taken = self.qps.with(qpn, self.resources, |qp, resources| {
                qp.handle_notice(envelope.source, resources)
            });
            return taken.unwrap_or_else(|| self.resources.count(Counter::UnknownQp));
        };
        match qpn {
            QP1 => self.handle_mad(packet, envelope, bytes, way != Way::Socket),
            MULTICAST_QP => {
                let mut index = 0;
                while let Some(member) = self.qps.groups.member(envelope.destination, index) {
                    self.qps
                        .deliver_or_hold(member, packet, bytes, envelope, self.resources);
                    index += 1;
                }
            }
            _ if packet.opcode.service == Service::Xrc && self.lend(packet, envelope, bytes) => {}
            _ => self
                .qps
                .deliver_or_hold(qpn, packet, bytes, envelope, self.resources),
        }
    }
}
