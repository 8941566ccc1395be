//! Checks arriving packets, and brings each to its QP, its group, the CM or another process.

use rxe_rs_packet::mad::QP1;
use rxe_rs_packet::{Envelope, MULTICAST_QP, Packet, Qpn, Service, cnp};
use rxe_rs_transport::{Counter, Host};

use super::{Qps, Resources, Xrc};
use crate::cm::Cm;
use crate::link::Datagram;
use crate::mad::Agents;
use crate::sharing::{Member, Slot};
use crate::{Kind, Weight, explain};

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
            ifindex,
            ..
        } = datagram;
        let addresses = self.resources.addresses();
        if !addresses.came_by_its_interface(envelope.destination, ifindex) {
            return self
                .resources
                .drop_misrouted(&envelope, bytes.len().div_ceil(segment_len));
        }
        if bytes.is_empty() {
            self.resources.count(Counter::Malformed);
        }
        for bytes in bytes.chunks(segment_len) {
            self.admit(&mut envelope, bytes, Way::Socket);
            // The packets of a batch most likely have consecutive IDs.
            envelope.id = envelope.id.wrapping_add(1);
        }
    }

    pub fn handle_sound_packet(&mut self, mut envelope: Envelope, bytes: &[u8]) {
        self.handle_packet(&mut envelope, bytes, Way::Sound);
    }

    #[inline]
    pub fn admit(&mut self, envelope: &mut Envelope, bytes: &[u8], way: Way) {
        match self.resources.tap {
            None => _ = self.handle_packet(envelope, bytes, way),
            Some(_) => self.admit_tapped(envelope, bytes, way),
        }
    }

    fn is_own(&self, qpn: Qpn) -> bool {
        Slot::of(qpn) == self.member.slot() || qpn == QP1 || qpn == MULTICAST_QP
    }

    /// The packet's QP, unless that is another process's.
    pub fn own_destination(&self, bytes: &[u8]) -> Option<Qpn> {
        let packet = Packet::parse(bytes).ok();
        let qpn = packet
            .map(|packet| packet.bth.dest_qp())
            .or_else(|| cnp::parse(bytes));
        qpn.filter(|&qpn| self.is_own(qpn))
    }

    /// Returns false if the packet is not this process's to take or to drop.
    pub fn handle_packet(&mut self, envelope: &mut Envelope, bytes: &[u8], way: Way) -> bool {
        let packet = Packet::parse(bytes).ok();
        let dest_qp = packet.map(|packet| packet.bth.dest_qp());
        let Some(qpn) = dest_qp.or_else(|| cnp::parse(bytes)) else {
            return self.resources.drop_unread(
                Counter::Malformed,
                envelope,
                "it is no RoCEv2 packet",
            );
        };
        if (qpn == MULTICAST_QP) != envelope.destination.is_multicast() {
            return self.resources.drop_unread(
                Counter::Foreign,
                envelope,
                "a multicast address and QP 0xffffff go only together",
            );
        }
        if !self.is_own(qpn) {
            let is_taken = packet.is_some_and(|packet| self.member.handle_probe(&packet))
                || way == Way::Socket && self.member.pass_on(Slot::of(qpn), envelope, bytes);
            match packet {
                _ if is_taken => {}
                Some(packet) => self.resources.drop_stray(
                    qpn,
                    &packet,
                    envelope,
                    self.member.has_departed(Slot::of(qpn)),
                ),
                None => self.resources.count(Counter::UnknownQp),
            }
            return !is_taken;
        }
        if way != Way::Sound {
            if qpn != QP1
                && !self
                    .resources
                    .addresses()
                    .serve_qps_at(envelope.destination)
            {
                return self.resources.drop_misaddressed(envelope);
            }
            let Some(id) = self.resources.inbound_flow.verify(envelope, bytes) else {
                return self.resources.drop_unread(
                    Counter::IcrcError,
                    envelope,
                    "its ICRC is wrong: it was damaged, or NAT has changed its addresses",
                );
            };
            envelope.id = id;
        }
        let Some(packet) = &packet else {
            let taken = self.qps.with(qpn, self.resources, |qp, resources| {
                qp.handle_notice(envelope.source, resources)
            });
            taken.unwrap_or_else(|| self.resources.count(Counter::UnknownQp));
            return true;
        };
        match qpn {
            QP1 => return self.handle_mad(packet, envelope, bytes, way != Way::Socket),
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
        true
    }
}

impl Resources {
    /// Every socket gets a multicast packet, whichever interface its members are on.
    #[cold]
    fn drop_misrouted(&mut self, envelope: &Envelope, packets: usize) {
        if envelope.destination.is_multicast() {
            return;
        }
        self.counters[Counter::Foreign as usize] += packets as u64;
        let weight = match self.addresses().have(envelope.destination) {
            true => Weight::Mistake,
            false => Weight::Routine,
        };
        explain(weight, Kind::new("misrouted", ()), || {
            format!(
                "a packet from {} is dropped: it came by another interface than the one that has {}: \
             mend the peer's route, and with two interfaces in one subnet set \
             net.ipv4.conf.all.arp_ignore=1",
                envelope.source.ip(),
                envelope.destination.ip()
            )
        });
    }

    #[cold]
    pub(super) fn drop_misaddressed(&mut self, envelope: &Envelope) -> bool {
        self.count(Counter::Foreign);
        explain(Weight::Mistake, Kind::new("misaddressed", ()), || {
            format!(
                "a packet from {} is dropped: it is for {}, and the device is on {}: name that \
             address's interface with --netdev",
                envelope.source.ip(),
                envelope.destination.ip(),
                self.addresses().own().netdev
            )
        });
        true
    }

    #[cold]
    fn drop_unread(&mut self, counter: Counter, envelope: &Envelope, why: &str) -> bool {
        self.count(counter);
        let text = || format!("a packet from {} is dropped: {why}", envelope.source.ip());
        explain(Weight::Mistake, Kind::new("unread", counter as u8), text);
        true
    }

    /// A packet for a QP that `has_gone` is the end of a teardown, and RC tells its own sender.
    #[cold]
    pub(super) fn drop_stray(
        &mut self,
        qpn: Qpn,
        packet: &Packet,
        envelope: &Envelope,
        has_gone: bool,
    ) {
        self.count(Counter::UnknownQp);
        let (service, operation) = (packet.opcode.service, packet.opcode.operation);
        let weight = if has_gone || service.is_reliable() {
            Weight::Routine
        } else {
            Weight::Mistake
        };
        explain(weight, Kind::new("stray", ()), || {
            format!(
                "a packet ({service} {operation}) from {} is dropped: this host has no QP {qpn}: check the QP number that the sender was given, and its byte order",
                envelope.source.ip()
            )
        });
    }
}
