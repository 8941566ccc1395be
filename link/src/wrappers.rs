//! The slow way for packets, which they take when there is a capture or a fault.

use std::sync::Arc;
use std::time::Instant;

use rxe_rs_packet::Qpn;
use rxe_rs_settings::{Direction, Settings};
use rxe_rs_transport::Counter;

use crate::capture::Capture;
use crate::faults::injector::Injector;
use crate::faults::rules::Faults;
use crate::interface::{Fate, Ledger, Sink, Transit};

/// Those of one direction. Faults come first, so that a capture shows what they have done.
pub struct Wrappers {
    direction: Direction,
    injector: Option<Injector>,
    capture: Option<Capture>,
}

impl Wrappers {
    /// `None` if the settings ask for neither.
    pub fn new(
        settings: &Settings,
        faults: Option<&Arc<Faults>>,
        direction: Direction,
    ) -> Option<Box<Self>> {
        let faults = faults.filter(|faults| faults.may_affect(direction));
        let injector = faults.map(|faults| Injector::new(faults.clone(), direction));
        let capture = settings.capture.as_deref().and_then(Capture::open);
        (injector.is_some() || capture.is_some()).then(|| {
            Self {
                direction,
                injector,
                capture,
            }
            .into()
        })
    }

    pub fn has_capture(&self) -> bool {
        self.capture.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.injector.as_ref()?.deadline()
    }

    #[cold]
    pub fn pass(&mut self, transit: &mut Transit, packet: &[u8], next: &mut impl Sink) {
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

    /// As [`Injector::release`].
    #[cold]
    pub fn release(&mut self, next: &mut impl Sink) -> bool {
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
