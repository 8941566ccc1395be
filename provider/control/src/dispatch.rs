//! What the control plane does with the lanes' packets, and with messages from other processes.

use std::os::fd::AsFd;

use rxe_rs_lane::explain_stray;
use rxe_rs_link::{Origin, PeerId, Slot, destination_qp};
use rxe_rs_packet::Packet;
use rxe_rs_progress::{Diverted, Reason};
use rxe_rs_settings::Direction;
use rxe_rs_transport::Counter;

use crate::plane::Plane;
use crate::sharing::member::MemberEvent;
use crate::sharing::mesh::MAX_MESSAGE_LEN;
use crate::sharing::messages::Detail;

/// The most messages that one call reads for one lane, so that the lock is soon let go.
const MOST_EVENTS: usize = 256;

impl Plane {
    pub(crate) fn handle_diverted(&mut self, diverted: Diverted) {
        let packet = Packet::parse(&diverted.packet).ok();
        let counter = match (diverted.reason, packet) {
            (Reason::Management, Some(packet)) => self.handle_mad(&packet, &diverted),
            (Reason::Xrc, _) => {
                self.handle_xrc_request(&diverted);
                Some(Counter::Received)
            }
            _ => self.handle_other_slots(packet.as_ref(), &diverted),
        };
        let Some(counter) = counter else { return };
        // An XRC request is counted by the lane that executes it. The others are counted before they
        // are captured, since the process may exit on hearing of this packet.
        if diverted.reason != Reason::Xrc {
            let _ = self.lanes.driver(0).with_lane(|lane| {
                lane.counters().add(counter, 1);
                if counter == Counter::Received {
                    (lane.counters()).add(Counter::ReceivedBytes, diverted.packet.len() as u64);
                }
            });
        }
        if let Some(capture) = &mut self.capture {
            let dropped =
                (counter != Counter::Received).then_some(Counter::NAMES[counter as usize]);
            capture.record(Direction::In, &diverted.transit, &diverted.packet, dropped);
        }
    }

    /// Returns the counter for the packet, or `None` if it is a steering probe or has been passed
    /// on to another process.
    fn handle_other_slots(
        &mut self,
        packet: Option<&Packet>,
        diverted: &Diverted,
    ) -> Option<Counter> {
        let (envelope, origin) = (&diverted.transit.envelope, diverted.transit.origin);
        let member = self.members[diverted.lane].as_mut()?;
        let slot = Slot::of(destination_qp(&diverted.packet, 1)?);
        if packet.is_some_and(|packet| member.handle_probe(packet))
            || origin == Origin::Socket && member.forward(slot, envelope, &diverted.packet)
        {
            return None;
        }
        packet.inspect(|packet| explain_stray(packet, envelope, member.has_departed(slot)));
        Some(Counter::UnknownQp)
    }

    /// Reads what other processes have told one lane's member.
    pub(crate) fn read_mesh(&mut self, lane: usize) {
        let mut buffer = [0; MAX_MESSAGE_LEN];
        for _ in 0..MOST_EVENTS {
            let member = self.members[lane].as_mut();
            match member.and_then(|member| member.next_event(&mut buffer, self.now)) {
                Some(event) => _ = self.handle_event(lane, event),
                None => break,
            }
        }
    }

    fn handle_event(&mut self, lane: usize, event: MemberEvent) -> Option<()> {
        let driver = self.lanes.driver(lane).clone();
        let member = self.members[lane].as_ref()?;
        match event {
            MemberEvent::Handled => {}
            MemberEvent::Packet(envelope, packet) => driver
                .run(|engine| engine.admit_forwarded(envelope, packet))
                .ok()?,
            MemberEvent::Xrc(slot, note) => self.handle_xrc_note(slot, note),
            MemberEvent::TakesRings(slot, reader, invitation) => {
                let ours = self.exposure.as_ref().zip(member.invitation);
                let invitation = invitation.filter(|theirs| {
                    ours.is_some_and(|(exposure, ours)| {
                        exposure.can_access_directly(theirs) && theirs.ifindex == ours.ifindex
                    })
                });
                let _ = driver.with_lane(|lane| lane.meet(slot, reader, invitation));
            }
            MemberEvent::Ring(peer, offer) => {
                let open = |(ring, doorbell)| driver.run(|it| it.open_ring(peer, &ring, doorbell));
                if !matches!(offer.map(open), Some(Ok(true))) {
                    member.refuse_ring(peer);
                }
            }
            MemberEvent::RingRefused(peer) => {
                _ = driver.with_lane(|it| it.egress().close_ring(peer))
            }
            MemberEvent::WantsStatus(peer, detail) => {
                // A command that has changed the faults then asks for our status, and takes the
                // answer as proof that the change holds here.
                self.faults.catch_up();
                (driver.run(|it| it.lane().follow_faults(&self.faults))).ok()?;
                if detail == Detail::Activity {
                    self.prolong_metering();
                }
                let status = self.status(lane, detail)?.to_file().ok()?;
                self.members[lane]
                    .as_ref()?
                    .send_status(peer, status.as_fd())
            }
            MemberEvent::Left(peer, slot) => self.handle_departure(lane, peer, slot)?,
        }
        Some(())
    }

    fn handle_departure(&mut self, lane: usize, peer: PeerId, slot: Option<Slot>) -> Option<()> {
        let driver = self.lanes.driver(lane);
        driver.with(|it| it.note_departure(peer)).ok()?;
        let slot = slot?;
        let is_socket_held = self.members[0].as_ref()?.holds_socket_of(slot);
        let has_connections = lane == 0 && self.cm.suspect_neighbour(slot, self.now);
        (self.members[lane].as_mut()?).mend_steering(is_socket_held, has_connections, self.now);
        if lane == 0 {
            self.settle_loans_with(slot);
        }
        Some(())
    }
}
