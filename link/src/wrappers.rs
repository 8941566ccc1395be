//! The slow way for packets, which they take when there is a capture, a fault or a shaped link.

use std::sync::Arc;
use std::time::Instant;

use rxe_rs_packet::Qpn;
use rxe_rs_settings::Direction;
use rxe_rs_transport::Counter;

use crate::capture::Capture;
use crate::faults::injector::Injector;
use crate::faults::rules::Faults;
use crate::interface::{Fate, Ledger, Sink, Transit};
use crate::shaper::{Passage, Shaper};

/// Those of one direction, in the order of their fields. So a capture shows what faults have done.
pub struct Wrappers {
    direction: Direction,
    shaper: Option<Shaper>,
    injector: Option<Injector>,
    capture: Option<Capture>,
}

impl Wrappers {
    /// `None` without a capture, until [`Self::follow`] finds a fault.
    pub fn new(capture: Option<Capture>, direction: Direction) -> Option<Box<Self>> {
        capture.map(|capture| Self::with(Some(capture), direction))
    }

    fn with(capture: Option<Capture>, direction: Direction) -> Box<Self> {
        Box::new(Self {
            direction,
            shaper: None,
            injector: None,
            capture,
        })
    }

    /// Adds those that the faults now need, and takes away those that have no work left.
    pub fn follow(place: &mut Option<Box<Self>>, faults: &Arc<Faults>, direction: Direction) {
        let mut all = place.take().unwrap_or_else(|| Self::with(None, direction));
        if faults.may_affect(direction) {
            (all.injector).get_or_insert_with(|| Injector::new(faults.clone(), direction));
        } else {
            all.injector.take_if(|it| it.deadline().is_none());
        }
        match (
            &mut all.shaper,
            faults.links().filter(|_| direction == Direction::In),
        ) {
            (Some(shaper), links) if shaper.deadline().is_some() => shaper.links = links,
            (idle, links) => *idle = links.map(Shaper::new),
        }
        let is_needed = all.shaper.is_some() || all.injector.is_some() || all.capture.is_some();
        *place = is_needed.then_some(all);
    }

    pub fn has_capture(&self) -> bool {
        self.capture.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let of_faults = self.injector.as_ref().and_then(Injector::deadline);
        (self.shaper.iter().filter_map(Shaper::deadline))
            .chain(of_faults)
            .min()
    }

    #[cold]
    pub fn pass(&mut self, transit: &mut Transit, packet: &[u8], next: &mut impl Sink) {
        match self.shaper.as_mut().map(|it| it.admit(transit, packet)) {
            None | Some(Passage::Through) => self.pass_faults(transit, packet, next),
            Some(Passage::Lost) => next.discard(transit, packet),
            Some(Passage::Held) => {}
        }
    }

    fn pass_faults(&mut self, transit: &mut Transit, packet: &[u8], next: &mut impl Sink) {
        let mut next = Captured {
            capture: self.capture.as_mut(),
            direction: self.direction,
            next,
        };
        match &mut self.injector {
            Some(injector) => injector.pass(transit, packet, &mut next),
            None => _ = next.take(transit, packet),
        }
    }

    /// Hands on one packet whose wait is over. Returns whether there was one.
    #[cold]
    pub fn release(&mut self, next: &mut impl Sink) -> bool {
        if let Some((mut transit, packet)) = self.shaper.as_mut().and_then(Shaper::release) {
            self.pass_faults(&mut transit, &packet, next);
            return true;
        }
        let mut next = Captured {
            capture: self.capture.as_mut(),
            direction: self.direction,
            next,
        };
        (self.injector.as_mut()).is_some_and(|injector| injector.release(&mut next))
    }
}

/// Records each packet, with the reason if `next` drops it.
struct Captured<'a, S> {
    capture: Option<&'a mut Capture>,
    direction: Direction,
    next: &'a mut S,
}

impl<S: Sink> Sink for Captured<'_, S> {
    fn take(&mut self, transit: &mut Transit, packet: &[u8]) -> Fate {
        let Some(capture) = &mut self.capture else {
            return self.next.take(transit, packet);
        };
        let before = self.next.ledger().counts;
        self.next.ledger().remark = Some(String::new());
        let fate = self.next.take(transit, packet);
        let ledger = self.next.ledger();
        let mut drops = Counter::DROPS.into_iter();
        let counted = drops.find(|&drop| ledger.get(drop) != before[drop as usize]);
        let remark = ledger.remark.take().filter(|remark| !remark.is_empty());
        let reason = remark
            .as_deref()
            .or(counted.map(|drop| Counter::NAMES[drop as usize]));
        if fate == Fate::Settled {
            capture.record(self.direction, transit, packet, reason);
        }
        fate
    }

    fn discard(&mut self, transit: &Transit, packet: &[u8]) {
        if let Some(capture) = &mut self.capture {
            capture.record(self.direction, transit, packet, Some("an injected fault"));
        }
        self.next.discard(transit, packet);
    }

    fn own_qp(&self, packet: &[u8]) -> Option<Qpn> {
        self.next.own_qp(packet)
    }

    fn fail_qp(&mut self, qpn: Qpn) {
        self.next.fail_qp(qpn);
    }

    fn ledger(&mut self) -> &mut Ledger {
        self.next.ledger()
    }
}
