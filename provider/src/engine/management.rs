//! QP1, which carries management datagrams and which all processes on a host share.

use rxe_rs_packet::mad::cm::Message;
use rxe_rs_packet::mad::{Mad, QKEY, QP1, class};
use rxe_rs_packet::{
    Bth, Deth, Envelope, Headers, Opcode, Operation, Packet, Position, Psn, Qpn, Service, icrc,
};
use rxe_rs_transport::{Counter, Fault, Host, Path};
use zerocopy::{FromBytes, IntoBytes};

use super::{Ingress, Resources};
use crate::cm::{Cm, Recipient};
use crate::link::{Link, Prober};
use crate::mad::{Agents, MadAddress};
use crate::sharing::Slot;

impl Ingress<'_> {
    /// Returns false if it went to another process.
    #[cold]
    pub fn handle_mad(
        &mut self,
        packet: &Packet,
        envelope: &Envelope,
        bytes: &[u8],
        was_passed_on: bool,
    ) -> bool {
        let deth = packet
            .get::<Deth>()
            .filter(|deth| deth.qkey.get() == QKEY && packet.bth.in_default_partition());
        let mad = Mad::ref_from_bytes(packet.payload)
            .ok()
            .filter(|mad| mad.base_version == Mad::BASE_VERSION);
        let Some((mad, deth)) = mad.zip(deth) else {
            self.resources.count(Counter::MalformedMad);
            return true;
        };
        if mad.class != class::CM {
            let path = Path {
                source: envelope.destination,
                destination: envelope.source,
                ..Path::default()
            };
            let peer = MadAddress {
                qpn: Qpn::new(deth.source_qp.get()),
                ..MadAddress::management(Some(path))
            };
            let recipient = match mad.is_response() {
                _ if self.agents.receive(mad, path, peer) => {
                    self.resources.count_received(packet);
                    return true;
                }
                _ if was_passed_on => Recipient::Us,
                true => Recipient::Slot(Slot::of_comm_id((mad.transaction.get() >> 32) as u32)),
                false => Recipient::Unknown,
            };
            let is_ours = !self.pass_on(recipient, envelope, bytes);
            if is_ours {
                self.resources.count(Counter::UnexpectedMad);
            }
            return is_ours;
        }
        let Some(message) = Message::parse(mad) else {
            self.resources.count(Counter::MalformedMad);
            return true;
        };
        let recipient = self
            .cm
            .recipient(&message, envelope.source, self.member, was_passed_on);
        let is_ours = !self.pass_on(recipient, envelope, bytes);
        if is_ours && !self.resources.addresses().serve_mad(envelope) {
            // A process that has that address gives the answer that nothing there listens.
            if !was_passed_on {
                self.pass_on(Recipient::Unknown, envelope, bytes);
            }
            match self.cm.listener(&message, self.member) {
                Some(_) => _ = self.resources.drop_misaddressed(envelope),
                None => self.resources.count(Counter::Foreign),
            }
        } else if is_ours {
            let counter = self.cm.handle_message(
                &message,
                mad.transaction.get(),
                envelope,
                self.member,
                self.resources.now,
            );
            match counter {
                Counter::Received => self.resources.count_received(packet),
                dropped => self.resources.count(dropped),
            }
        }
        is_ours
    }

    /// Returns whether it went to another process.
    fn pass_on(&self, recipient: Recipient, envelope: &Envelope, bytes: &[u8]) -> bool {
        let passes = |slot: &Slot| self.member.pass_on(*slot, envelope, bytes);
        match recipient {
            Recipient::Us => false,
            Recipient::Slot(slot) => passes(&slot),
            Recipient::Unknown => self.member.other_slots().into_iter().filter(passes).count() != 0,
        }
    }
}

const PACKET_LEN: usize = Bth::LEN + size_of::<Deth>() + size_of::<Mad>() + icrc::LEN;

fn build(to: MadAddress, mad: &Mad, packet: &mut [u8]) -> Result<(), Fault> {
    let opcode = Opcode::new(Service::Ud, Operation::Send, Position::Only).expect("UD has SEND");
    let headers = Headers::new(opcode, to.qpn, Psn::default(), size_of::<Mad>()).with(Deth {
        qkey: to.qkey.into(),
        source_qp: QP1.get().into(),
    });
    headers.emit(packet).copy_from_slice(mad.as_bytes());
    Ok(())
}

#[inline]
pub(super) fn transmit(cm: &mut Cm, agents: &mut Agents, resources: &mut Resources) {
    while (cm.has_output() || !agents.outgoing.is_empty()) && resources.room() != 0 {
        let of_cm = cm
            .next_mad()
            .map(|(path, mad)| (path, MadAddress::management(None), mad));
        if let Some((path, to, mad)) = of_cm.or_else(|| agents.outgoing.pop_front()) {
            resources.running = QP1;
            let _ = resources.push(&path, to.qpn, PACKET_LEN, |_, packet| {
                build(to, &mad, packet)
            });
        }
    }
}

#[cold]
pub(super) fn handle_timers(
    cm: &mut Cm,
    link: &mut Link,
    prober: &mut Option<Prober>,
    resources: &Resources,
) {
    let now = resources.now;
    cm.handle_timers(now);
    if !cm.is_time_to_probe(now) {
        return;
    }
    let prober = prober.get_or_insert_with(|| link.open_prober(resources.addresses().clone()));
    prober.outbox.senders.addresses.refresh();
    for (path, mad) in cm.next_probes(&link.closed_hosts(prober), now) {
        let to = MadAddress::management(None);
        let _ = prober.outbox.push(&path, QP1, PACKET_LEN, None, |packet| {
            build(to, &mad, packet)
        });
        prober.send();
    }
}
