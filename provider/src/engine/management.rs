//! QP1, which carries the CM's datagrams and which all processes on a host share.

use std::time::Instant;

use rxe_rs_packet::mad::cm::Message;
use rxe_rs_packet::mad::{Mad, QKEY, QP1};
use rxe_rs_packet::{Deth, Envelope, Headers, Opcode, Operation, Packet, Position, Psn, Service};
use rxe_rs_transport::{Counter, Host, Path};
use zerocopy::{FromBytes, IntoBytes};

use super::{Ingress, Resources};
use crate::cm::{Cm, Recipient};
use crate::link::{Link, Outbox, Prober};

impl Ingress<'_> {
    #[cold]
    pub fn handle_mad(
        &mut self,
        packet: &Packet,
        envelope: &Envelope,
        bytes: &[u8],
        was_passed_on: bool,
    ) {
        let is_addressed = packet
            .get::<Deth>()
            .is_some_and(|deth| deth.qkey.get() == QKEY)
            && packet.bth.in_default_partition();
        let mad = Mad::ref_from_bytes(packet.payload)
            .ok()
            .filter(|_| is_addressed);
        let Some((mad, message)) = mad.and_then(|mad| Some((mad, Message::parse(mad)?))) else {
            return self.resources.count(Counter::MalformedMad);
        };
        let is_passed =
            match self
                .cm
                .recipient(&message, envelope.source, self.member, was_passed_on)
            {
                Recipient::Us => false,
                Recipient::Slot(slot) => self.member.pass_on(slot, envelope, bytes),
                Recipient::Unknown => {
                    let others = self.member.other_slots().into_iter();
                    others
                        .filter(|&slot| self.member.pass_on(slot, envelope, bytes))
                        .count()
                        != 0
                }
            };
        if !is_passed {
            let counter = self.cm.handle_message(
                &message,
                mad.transaction.get(),
                envelope,
                self.member,
                self.resources.now,
            );
            self.resources.count(counter);
        }
    }
}

fn push(outbox: &mut Outbox, path: &Path, mad: &Mad) {
    let opcode = Opcode::new(Service::Ud, Operation::Send, Position::Only).expect("UD has SEND");
    let headers = Headers::new(opcode, QP1, Psn::default(), size_of::<Mad>()).with(Deth {
        qkey: QKEY.into(),
        source_qp: QP1.get().into(),
    });
    let _ = outbox.push(path, &headers, |payload| {
        payload.copy_from_slice(mad.as_bytes());
        Ok(())
    });
}

#[inline]
pub(super) fn transmit(cm: &mut Cm, resources: &mut Resources) {
    while let Some((path, mad)) = (cm.has_output() && resources.room() != 0)
        .then(|| cm.next_mad())
        .flatten()
    {
        push(&mut resources.outbox, &path, &mad);
        resources.count(Counter::Sent);
    }
}

#[cold]
pub(super) fn handle_timers(
    cm: &mut Cm,
    link: &mut Link,
    prober: &mut Option<Prober>,
    now: Instant,
) {
    cm.handle_timers(now);
    if !cm.is_time_to_probe(now) {
        return;
    }
    if prober.is_none() {
        *prober = link.open_prober().ok();
    }
    let closed = prober
        .as_ref()
        .map_or(Vec::new(), |prober| link.closed_hosts(prober));
    let probes = cm.next_probes(&closed, now);
    let Some(prober) = prober else { return };
    for (path, mad) in probes {
        push(&mut prober.outbox, &path, &mad);
        prober.send();
    }
}
