//! The slow way for packets, which they take when there is a capture or a fault.

use std::sync::Arc;
use std::time::Instant;

use rxe_rs_packet::{Envelope, Qpn, cnp, icrc};
use rxe_rs_transport::{Counter, Fault, Host, Path, QpEvent};

use super::ingress::Way;
use super::{Ingress, Resources};
use crate::capture::Capture;
use crate::faults::{Direction, Fate, Faults};
use crate::memory::RegionCache;

/// Further packets are not held back.
const MOST_WAITING: usize = 4096;
const INJECTED: &str = "dropped: an injected fault";

struct Waiting {
    until: Instant,
    ends_with_next: bool,
    direction: Direction,
    envelope: Envelope,
    dest_qp: Qpn,
    way: Way,
    damage: Option<u32>,
    bytes: Vec<u8>,
}

pub(super) struct Tap {
    faults: Option<Arc<Faults>>,
    capture: Option<Capture>,
    waiting: Vec<Waiting>,
    /// Why the packet that is being handled was dropped.
    pub remark: Option<String>,
}

impl Tap {
    pub fn new(faults: Option<Arc<Faults>>, capture: Option<Capture>) -> Option<Box<Self>> {
        let is_needed = faults.is_some() || capture.is_some();
        is_needed.then(|| {
            Box::new(Self {
                faults,
                capture,
                waiting: Vec::new(),
                remark: None,
            })
        })
    }

    pub fn is_capturing(&self) -> bool {
        self.capture.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.iter().map(|packet| packet.until).min()
    }

    fn decide(&self, direction: Direction, own_qp: Qpn, bytes: &[u8]) -> Fate {
        let fate = self
            .faults
            .as_ref()
            .map(|faults| faults.decide(direction, own_qp, bytes));
        fate.unwrap_or_default()
    }

    fn record(
        &mut self,
        direction: Direction,
        envelope: &Envelope,
        bytes: &[u8],
        way: Way,
        comment: Option<&str>,
    ) {
        let Some(capture) = &mut self.capture else {
            return;
        };
        let mut packet = bytes.to_vec();
        if way == Way::Sound {
            icrc::seal(envelope, &mut packet);
        }
        capture.record(direction, envelope, &packet, comment);
    }

    /// Returns the packet if it may go now.
    fn hold(&mut self, packet: Waiting, fate: Fate, now: Instant) -> Option<Waiting> {
        let has_room = self.waiting.len() < MOST_WAITING;
        if fate.is_doubled && has_room {
            self.waiting.push(Waiting {
                bytes: packet.bytes.clone(),
                damage: None,
                ..packet
            });
        }
        match fate.wait.filter(|_| has_room) {
            Some((time, ends_with_next)) => {
                self.waiting.push(Waiting {
                    until: now + time,
                    ends_with_next,
                    ..packet
                });
                None
            }
            None => Some(packet),
        }
    }

    /// A packet goes ahead, so those that were to change places with one are due.
    fn overtake(&mut self, direction: Direction, now: Instant) {
        let overtaken = self
            .waiting
            .iter_mut()
            .filter(|packet| packet.ends_with_next && packet.direction == direction);
        overtaken.for_each(|packet| packet.until = now);
    }

    fn next_due(&mut self, direction: Direction, now: Instant) -> Option<Waiting> {
        let is_due = |packet: &Waiting| packet.direction == direction && packet.until <= now;
        Some(self.waiting.remove(self.waiting.iter().position(is_due)?))
    }
}

impl Resources {
    fn tap(&mut self) -> &mut Tap {
        self.tap.as_mut().expect("only a tapped packet comes here")
    }

    #[cold]
    pub(super) fn push_tapped(
        &mut self,
        path: &Path,
        (own_qp, dest_qp): (Qpn, Qpn),
        len: usize,
        build: impl FnOnce(&RegionCache, &mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut bytes = vec![0; len];
        build(&self.regions, &mut bytes)?;
        let (now, fate) = (self.now, self.tap().decide(Direction::Out, own_qp, &bytes));
        let mut envelope = self.outbox.envelope_for(path, dest_qp);
        if fate.is_marked {
            envelope.traffic_class |= cnp::ECN_CONGESTED;
        }
        if fate.fails_qp {
            self.raise(QpEvent::Fatal);
        }
        if fate.is_dropped {
            self.count(Counter::InjectedDrop);
            self.tap().record(
                Direction::Out,
                &envelope,
                &bytes,
                Way::Sound,
                Some(INJECTED),
            );
            return Ok(());
        }
        let packet = Waiting {
            until: now,
            ends_with_next: false,
            direction: Direction::Out,
            envelope,
            dest_qp,
            way: Way::Sound,
            damage: fate.damage,
            bytes,
        };
        if let Some(packet) = self.tap().hold(packet, fate, now) {
            self.tap().overtake(Direction::Out, now);
            self.send_tapped(&packet);
        }
        Ok(())
    }

    fn send_tapped(&mut self, packet: &Waiting) {
        let Envelope {
            source,
            destination,
            traffic_class,
            hop_limit,
            ..
        } = packet.envelope;
        let path = Path {
            source,
            destination,
            traffic_class,
            hop_limit,
        };
        let (dest_qp, bytes) = (packet.dest_qp, &packet.bytes);
        let comment = packet
            .damage
            .map(|_| "an injected fault flips a bit after this");
        self.tap()
            .record(Direction::Out, &packet.envelope, bytes, Way::Sound, comment);
        let _ = self.push_untapped(&path, dest_qp, bytes.len(), packet.damage, |_, to| {
            to.copy_from_slice(bytes);
            Ok(())
        });
    }

    #[cold]
    pub(super) fn send_what_waited(&mut self) {
        let now = self.now;
        while self.room() != 0
            && let Some(packet) = self.tap().next_due(Direction::Out, now)
        {
            self.send_tapped(&packet);
        }
    }
}

impl Ingress<'_> {
    #[cold]
    pub(super) fn admit_tapped(&mut self, envelope: &mut Envelope, bytes: &[u8], way: Way) {
        let Some(dest_qp) = self.own_destination(bytes) else {
            return self.handle_recorded(envelope, bytes, way);
        };
        let (now, tap) = (self.resources.now, self.resources.tap());
        let fate = tap.decide(Direction::In, dest_qp, bytes);
        if fate.is_dropped {
            tap.record(Direction::In, envelope, bytes, way, Some(INJECTED));
            return self.resources.count(Counter::InjectedDrop);
        }
        if fate.is_marked {
            envelope.traffic_class |= cnp::ECN_CONGESTED;
        }
        if fate.fails_qp {
            (self.qps).with(dest_qp, self.resources, |_, resources| {
                resources.raise(QpEvent::Fatal)
            });
        }
        let tap = self.resources.tap();
        if fate == Fate::default() {
            tap.overtake(Direction::In, now);
            self.handle_recorded(envelope, bytes, way);
        } else {
            let packet = Waiting {
                until: now,
                ends_with_next: false,
                direction: Direction::In,
                envelope: *envelope,
                dest_qp,
                way,
                damage: fate.damage,
                bytes: bytes.into(),
            };
            if let Some(packet) = tap.hold(packet, fate, now) {
                tap.overtake(Direction::In, now);
                self.handle_waiting(packet);
            }
        }
        self.take_what_waited();
    }

    fn handle_waiting(&mut self, mut packet: Waiting) {
        if let Some(random) = packet.damage {
            icrc::seal(&packet.envelope, &mut packet.bytes);
            icrc::damage(&packet.envelope, &mut packet.bytes, random);
            packet.way = Way::PassedOn;
        }
        self.handle_recorded(&mut packet.envelope, &packet.bytes, packet.way);
    }

    /// Returns how many packets that was.
    #[cold]
    pub(super) fn take_what_waited(&mut self) -> usize {
        let (now, mut count) = (self.resources.now, 0);
        while let Some(packet) = self.resources.tap().next_due(Direction::In, now) {
            self.handle_waiting(packet);
            count += 1;
        }
        count
    }

    /// Only the process that a packet is for records it, with the reason if it is dropped.
    fn handle_recorded(&mut self, envelope: &mut Envelope, bytes: &[u8], way: Way) {
        if !self.resources.tap().is_capturing() {
            self.handle_packet(envelope, bytes, way);
            return;
        }
        self.resources.tap().remark = None;
        let before = self.resources.counters;
        if self.handle_packet(envelope, bytes, way) {
            let has_grown = |drop: &&Counter| {
                self.resources.counters[**drop as usize] != before[**drop as usize]
            };
            let counted = Counter::DROPS
                .iter()
                .find(has_grown)
                .map(|&drop| Counter::NAMES[drop as usize]);
            let tap = self.resources.tap();
            let reason = tap.remark.take().or(counted.map(String::from));
            let comment = reason.map(|reason| format!("dropped: {reason}"));
            tap.record(Direction::In, envelope, bytes, way, comment.as_deref());
        }
    }
}
