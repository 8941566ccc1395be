//! Decides which packets and calls meet a fault. Each rule draws from its own seeded generator,
//! once for each match, so the same sequence of packets gets the same decisions.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rxe_rs_os as os;
use rxe_rs_os::log::{Kind, Weight};
use rxe_rs_os::{Lock, log};
use rxe_rs_packet::mad::cm::Message;
use rxe_rs_packet::mad::{Mad, QP1};
use rxe_rs_packet::{Gid, Packet, Qpn};
use rxe_rs_settings::{Call, Direction, Effect, Error, FaultSpec, Settings};
use zerocopy::FromBytes;

use super::sources::{Rule, Sources};
use crate::port::known::KnownPorts;
use crate::shaper::InboundLinks;

/// Whether any device of the process has had a rule. Every call of the program asks.
static HAS_HAD_RULES: AtomicBool = AtomicBool::new(false);

/// What is to happen to one packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub is_dropped: bool,
    pub is_doubled: bool,
    pub is_marked: bool,
    pub fails_qp: bool,
    /// A random number that says which bit to flip.
    pub damage: Option<u32>,
    /// How long it waits, and whether the next packet ends the wait.
    pub wait: Option<(Duration, bool)>,
}

/// Shared by the devices that were opened together.
pub struct Faults {
    rules: Lock<Vec<Rule>>,
    links: Lock<Option<Arc<InboundLinks>>>,
    /// It is held while files are read, so no packet may need it.
    sources: Lock<Sources>,
    /// Each QP's place in the order of creation, and how many there have been.
    qps: Lock<(FxHashMap<Qpn, u32>, u32)>,
    ports: KnownPorts,
    /// Fails the devices, as a NIC's fatal error does.
    pub on_fatal: OnceLock<Box<dyn Fn() + Send + Sync>>,
    is_down: AtomicBool,
    has_failed: AtomicBool,
}

impl Rule {
    fn fires(&mut self) -> bool {
        self.matches += 1;
        match self.spec.nth {
            Some(nth) => self.matches == nth,
            None => self.random.f64() < self.spec.probability,
        }
    }

    fn log(&self, victim: impl Display) {
        let end = match self.is_added {
            true => " (`rxe-rs fault clear` ends it)",
            false => "",
        };
        let text = || {
            format!(
                "fault {} at match {}: {victim}{end}",
                self.spec, self.matches
            )
        };
        log::defer(Weight::Mistake, Kind::new("fault", self.place), text);
    }
}

impl Faults {
    pub fn new(settings: &Settings, ports: &KnownPorts) -> Result<Arc<Self>, Error> {
        let (sources, rules) = Sources::open(settings, &ports.0[0].port())?;
        let faults = Self {
            rules: Lock::new(rules),
            links: Lock::default(),
            sources: Lock::new(sources),
            qps: Lock::default(),
            ports: ports.clone(),
            on_fatal: OnceLock::new(),
            is_down: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
        };
        faults.catch_up();
        Ok(faults.into())
    }

    /// Takes in what `rxe-rs fault` and `rxe-rs fabric` have changed.
    pub fn catch_up(&self) {
        let mut sources = self.sources.lock();
        let changes = sources.look();
        let _unmapped_under_no_lock =
            std::mem::replace(&mut *self.links.lock(), changes.links.map(Arc::new));
        let mut rules = self.rules.lock();
        if changes.is_cleared {
            rules.clear();
        }
        rules.extend(changes.new_rules);
        HAS_HAD_RULES.fetch_or(!rules.is_empty(), Relaxed);
    }

    #[inline]
    pub fn are_possible() -> bool {
        HAS_HAD_RULES.load(Relaxed)
    }

    pub fn has_rules(&self) -> bool {
        !self.rules.lock().is_empty()
    }

    /// The text of those that `rxe-rs fault add` has not given.
    pub fn of_the_settings(&self) -> Vec<String> {
        let rules = self.rules.lock();
        let own = rules.iter().filter(|rule| !rule.is_added);
        own.map(|rule| rule.spec.to_string()).collect()
    }

    pub(crate) fn links(&self) -> Option<Arc<InboundLinks>> {
        self.links.lock().clone()
    }

    /// If not, packets that go this way need not pass [`Self::decide`].
    pub fn may_affect(&self, direction: Direction) -> bool {
        let is_upset = self.is_down.load(Relaxed) || self.has_failed.load(Relaxed);
        is_upset
            || self.rules.lock().iter().any(|Rule { spec, .. }| {
                matches!(spec.effect, Effect::PortDown | Effect::Fatal)
                    || spec.directions.contains(&direction)
            })
    }

    pub fn note_new_qp(&self, qpn: Qpn) {
        let (places, count) = &mut *self.qps.lock();
        *count = count.saturating_add(1);
        // Later ones cannot be named, as their places look like QP numbers.
        places.extend((*count <= u16::MAX.into()).then_some((qpn, *count)));
    }

    pub fn forget_qp(&self, qpn: Qpn) {
        self.qps.lock().0.remove(&qpn);
    }

    /// `own_qp` is the sender of an outgoing packet, and the receiver of an incoming one.
    pub fn decide(
        self: &Arc<Self>,
        direction: Direction,
        own_qp: Qpn,
        peer: Gid,
        bytes: &[u8],
    ) -> Effects {
        let mut effects = Effects {
            is_dropped: self.is_down.load(Relaxed) || self.has_failed.load(Relaxed),
            ..Effects::default()
        };
        let Some(packet) = Packet::parse(bytes).ok().filter(|_| !effects.is_dropped) else {
            return effects;
        };
        let mad = Mad::ref_from_bytes(packet.payload)
            .ok()
            .filter(|_| own_qp == QP1);
        let cm = mad.and_then(Message::parse).map(|message| message.name());
        let operation = packet.opcode.operation;
        let is_named =
            |named| named == own_qp.get() || self.qps.lock().0.get(&own_qp) == Some(&named);
        for rule in self.rules.lock().iter_mut() {
            let spec = &rule.spec;
            let is_match = spec.call.is_none()
                && spec.directions.contains(&direction)
                && spec
                    .operations
                    .is_none_or(|wanted| own_qp != QP1 && wanted.contains(&operation))
                && spec.cm.is_none_or(|wanted| {
                    cm.is_some_and(|name| wanted == "any" || wanted.eq_ignore_ascii_case(name))
                })
                && (spec.effect != Effect::QpError || own_qp != QP1)
                && (rule.peers.is_empty() || rule.peers.contains(&peer.ip()))
                && spec.qp.is_none_or(is_named);
            if !is_match || !rule.fires() {
                continue;
            }
            let way = if direction == Direction::In {
                "to"
            } else {
                "from"
            };
            match cm {
                Some(name) => rule.log(format_args!("{name} {way} the CM")),
                None => rule.log(format_args!(
                    "{operation} with PSN {:?} {way} QP {own_qp}",
                    packet.bth.psn()
                )),
            }
            match rule.spec.effect {
                Effect::Drop => effects.is_dropped = true,
                Effect::Duplicate => effects.is_doubled = true,
                Effect::Reorder => effects.wait = Some((rule.spec.time, true)),
                Effect::Delay => effects.wait = Some((rule.spec.time, false)),
                Effect::Corrupt => effects.damage = Some(rule.random.u32(..)),
                Effect::Ecn => effects.is_marked = true,
                Effect::QpError => effects.fails_qp = true,
                Effect::Fail | Effect::PortDown | Effect::Fatal => {
                    self.upset_devices(&rule.spec);
                    effects.is_dropped = true;
                }
            }
        }
        effects
    }

    pub fn before_call(self: &Arc<Self>, call: Call) -> Result<(), Error> {
        let mut outcome = Ok(());
        for rule in self.rules.lock().iter_mut() {
            if rule.spec.call == Some(call) && rule.fires() {
                rule.log(call.name());
                match rule.spec.effect {
                    Effect::Fail => outcome = Err(Error::Injected(rule.spec.errno)),
                    _ => self.upset_devices(&rule.spec),
                }
            }
        }
        log::catch_up();
        match self.has_failed.load(Relaxed) && !call.winds_down() {
            true => Err(Error::DeviceFailed),
            false => outcome,
        }
    }

    /// A thread does the rest, as the caller may hold a lane's lock.
    fn upset_devices(self: &Arc<Self>, spec: &FaultSpec) {
        let (faults, time) = (self.clone(), spec.time);
        let _ = match spec.effect {
            Effect::Fatal if !self.has_failed.swap(true, Relaxed) => os::spawn(move || {
                faults.on_fatal.get().inspect(|fail| fail());
            }),
            Effect::PortDown if !self.is_down.swap(true, Relaxed) => os::spawn(move || {
                faults.ports.0.iter().for_each(|port| port.hold_down(true));
                std::thread::sleep(time);
                faults.is_down.store(false, Relaxed);
                faults.ports.0.iter().for_each(|port| port.hold_down(false));
            }),
            _ => return,
        };
    }
}
