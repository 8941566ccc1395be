//! One process: the device that ships, with the test in place of its threads and its control plane.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, LazyLock, Mutex};

use rxe_rs_lane::{Completions, Lane, Observers, Owner};
use rxe_rs_link::{Addresses, Carrier, Egress, Faults, KnownPorts, PeerId, Port, RingReader, Slot};
use rxe_rs_memory::{Exposure, Invitation, Presence, Region, Regions};
use rxe_rs_os::log::{self, LogLevel};
use rxe_rs_os::{EventQueue, Lock, Private};
use rxe_rs_packet::{Gid, Key, Mtu, Qpn, Service};
use rxe_rs_progress::{Driven, Engine, Inbox, Next};
use rxe_rs_settings::Settings;
use rxe_rs_transport::{
    Access, AttributeMask, Attributes, Capacity, Completion, Counter, CqId, Instant, QpSpec,
    SendRequest, State,
};

use crate::interlude::Interrupted;
use crate::wire::{Socket, Wire};

pub const DEPTH: u32 = 32;

/// Two hosts, each with a loopback address of its own.
static HOSTS: LazyLock<[Port; 2]> = LazyLock::new(|| {
    log::set_level(LogLevel::Off);
    // SAFETY: the range is empty. The call readies the guard for the addresses that are not mapped.
    unsafe { rxe_rs_memory::probe(0, 0, false) }.unwrap();
    [1, 2].map(|host| {
        let settings = Settings {
            address: Some(Ipv4Addr::new(127, 0, 0, host)),
            ..Settings::default()
        };
        Port::find_for(None, &settings).unwrap()
    })
});

/// The rings that others have offered, and that the process has yet to open.
type Mailbox = Arc<Mutex<Vec<(PeerId, [OwnedFd; 2])>>>;

/// What a process tells its neighbours of itself.
#[derive(Clone)]
pub struct Card {
    pub id: PeerId,
    pub address: Gid,
    pub slot: Slot,
    pub invitation: Invitation,
    mailbox: Mailbox,
}

impl Card {
    pub fn reader_for(self, writer: &Self) -> Box<dyn RingReader> {
        let from = writer.id;
        Box::new(Reader { to: self, from })
    }
}

pub fn addresses() -> [Gid; 2] {
    HOSTS.each_ref().map(|port| port.gids[0])
}

struct Reader {
    to: Card,
    from: PeerId,
}

impl RingReader for Reader {
    fn id(&self) -> PeerId {
        self.to.id
    }

    fn offer(&self, ring: BorrowedFd, doorbell: BorrowedFd) -> bool {
        let both = [ring, doorbell].map(|fd| fd.try_clone_to_owned().unwrap());
        self.to.mailbox.lock().unwrap().push((self.from, both));
        true
    }
}

pub struct Process {
    driven: Driven,
    doorbells: Arc<Private<OwnedFd>>,
    owner: Owner,
    pub card: Card,
    pub cq: Arc<Completions>,
    /// The file of the ring that the process has last been offered.
    pub last_ring: Option<File>,
    regions: Arc<Lock<Regions>>,
    exposure: Arc<Exposure>,
    _presence: Presence,
    faults: Arc<Faults>,
    wire: Arc<Mutex<Wire>>,
    /// The state of the progress thread.
    next: Next,
    alarm: Option<Instant>,
    watches: bool,
    /// A thread of the program sleeps on the link.
    has_sleeper: bool,
}

impl Process {
    /// `id` must differ from that of every other process, living or not.
    pub fn start(
        id: usize,
        (host, slot): (usize, u8),
        faults: &[&str],
        wire: &Arc<Mutex<Wire>>,
    ) -> Self {
        let (mut settings, slot, now) = (Settings::default(), Slot(slot), wire.lock().unwrap().now);
        // No program's added faults are for this port.
        (settings.udp_port, settings.seed) = (9, id as u64);
        settings.faults = faults.iter().map(|spec| spec.parse().unwrap()).collect();
        let ports = KnownPorts::new(vec![HOSTS[host].clone()]);
        let (addresses, address) = (Addresses::new(&ports, 0), HOSTS[host].gids[0]);
        let (regions, faults) = (
            Arc::new(Lock::new(Regions::new(&settings))),
            Faults::new(&settings, &ports).unwrap(),
        );
        let egress = Egress::new(&settings, addresses.clone());
        let mut lane = Lane::new(
            egress,
            regions.clone(),
            Observers::new(&settings, None),
            now,
        );
        let exposure = Arc::new(Exposure::new(Arc::new(Interrupted), false).unwrap());
        lane.start(slot, [id as u32; 4], 1 << 16);
        lane.expose(&exposure, &faults);
        lane.follow_faults(&faults);
        let owner = Owner::new(EventQueue::new().unwrap().into(), 0);
        let cq = Arc::new(Completions::new(owner.clone(), None));
        cq.resize(4095, 4095).unwrap();
        lane.set_cq(CqId(0), Some(cq.clone()));
        let socket = Box::new(Socket::bind(wire, (address, slot)));
        let carrier = Carrier::new(socket, settings.udp_port, addresses, || 0, now).unwrap();
        let (doorbells, mut driven) = (carrier.doorbells(), Driven::new(lane));
        (driven.engine()).attach((0, slot), carrier, Inbox::new().unwrap().into(), None);
        Self {
            driven,
            doorbells,
            owner,
            card: Card {
                id: PeerId(id),
                address,
                slot,
                invitation: exposure.invitation(1, 0),
                mailbox: Mailbox::default(),
            },
            cq,
            last_ring: None,
            regions,
            _presence: Presence::show(&exposure).unwrap(),
            exposure,
            faults,
            wire: wire.clone(),
            next: Next::Drive,
            alarm: None,
            watches: true,
            has_sleeper: false,
        }
    }

    fn lane(&mut self) -> &mut Lane {
        self.driven.engine().lane()
    }

    fn now(&self) -> Instant {
        self.wire.lock().unwrap().now
    }

    /// Does what a thread does under the lane's lock.
    pub fn locked<R>(&mut self, call: impl FnOnce(&mut Driven) -> R) -> R {
        let now = self.now();
        self.lane().set_time(now);
        let result = call(&mut self.driven);
        let orders = self.driven.poll_orders();
        (self.alarm, self.watches) = (
            orders.alarm.or(self.alarm),
            orders.watch.unwrap_or(self.watches),
        );
        if orders.wake {
            self.next = Next::Drive;
        }
        log::flush();
        result
    }

    pub fn run<R>(&mut self, call: impl FnOnce(&mut Engine) -> R) -> R {
        self.locked(|driven| {
            let result = call(driven.engine());
            driven.send();
            result
        })
    }

    pub fn count(&mut self, counter: Counter) -> u64 {
        self.counts()[counter as usize]
    }

    pub fn counts(&mut self) -> [u64; Counter::NAMES.len()] {
        self.lane().counters().all()
    }

    /// How many packets direct access has brought the process.
    pub fn served(&self) -> u64 {
        self.exposure.served(0)[0]
    }

    pub fn meet(&mut self, other: &Card) {
        if other.address == self.card.address {
            let reader = other.clone().reader_for(&self.card);
            self.lane().meet(other.slot, reader, Some(other.invitation));
        }
    }

    pub fn note_departure(&mut self, other: &Card) {
        self.read_mail();
        self.driven.engine().note_departure(other.id);
    }

    fn read_mail(&mut self) {
        let offers = std::mem::take(&mut *self.card.mailbox.lock().unwrap());
        for (from, [ring, doorbell]) in offers {
            let ring = File::from(ring);
            assert!(self.run(|engine| engine.open_ring(from, &ring, doorbell.into())));
            self.last_ring = Some(ring);
        }
    }

    /// The key's addresses start at 0.
    ///
    /// # Safety
    /// Whatever is mapped there must outlive the process, and be reached only by atomic accesses.
    pub unsafe fn register(&mut self, start: usize, len: u64) -> Key {
        let region = Region {
            start,
            len,
            access: Access::all(),
            ..Region::default()
        };
        // SAFETY: the caller keeps the memory mapped for as long as the process, and reaches it
        // only by atomic accesses.
        unsafe { self.regions.lock().insert(region, None) }.unwrap()
    }

    pub fn deregister(&mut self, key: Key) {
        self.regions.lock().remove(key);
        self.exposure.evict_from_region(key);
        self.lane().forget_region(key);
    }

    pub fn create_qp(&mut self, service: Service) -> Qpn {
        let spec = QpSpec {
            service,
            xrc_domain: None,
            send_cq: Some(CqId(0)),
            receive_cq: Some(CqId(0)),
            signal_all: true,
            capacity: Capacity {
                sends: DEPTH,
                receives: DEPTH,
                send_sges: 1,
                receive_sges: 1,
                inline: 0,
            },
            ..QpSpec::xrc_target(0, Mtu::M4096)
        };
        let owner = self.owner.clone();
        self.lane().create_qp(spec, owner)
    }

    pub fn modify(&mut self, qpn: Qpn, attributes: &Attributes, mask: AttributeMask) {
        self.read_mail();
        if mask.contains(AttributeMask::STATE) && Engine::catches_up_for(attributes.state) {
            self.run(Engine::catch_up);
        }
        self.run(|engine| engine.lane().modify_qp(qpn, attributes, mask))
            .unwrap();
    }

    /// Takes a QP from RESET to RTS.
    pub fn connect(&mut self, qpn: Qpn, (host, dest_qp): (Gid, Qpn), mut attributes: Attributes) {
        let service = self.lane().qp(qpn).unwrap().spec().service;
        (
            attributes.path.source,
            attributes.path.destination,
            attributes.dest_qp,
        ) = (self.card.address, host, dest_qp);
        for state in [State::Init, State::ReadyToReceive, State::ReadyToSend] {
            attributes.state = state;
            self.modify(
                qpn,
                &attributes,
                AttributeMask::to_reach(service, state).unwrap(),
            );
        }
    }

    pub fn post(&mut self, qpn: Qpn, request: &SendRequest) {
        self.locked(|driven| {
            driven.engine().lane().post_send(qpn, request).unwrap();
            if !driven.handle_post() && driven.send_posts() {
                driven.expect_write();
            }
        });
    }

    pub fn has_held_request(&mut self, qpn: Qpn) -> bool {
        self.lane().qp(qpn).unwrap().holds().next().is_some()
    }

    /// Does what the control plane does for `rxe-rs fault release`.
    pub fn release(&mut self) {
        let faults = self.faults.clone();
        faults.end_holds();
        self.run(|engine| engine.lane().follow_faults(&faults));
    }

    /// Takes what the CQ holds, and drives nothing.
    pub fn take(cq: &Completions) -> Vec<Completion> {
        let mut all = Vec::new();
        cq.pop(usize::MAX, |completion| all.push(*completion))
            .unwrap();
        all
    }

    /// The program arms a CQ, and waits for its event until it has to sleep.
    pub fn wait(&mut self) {
        self.locked(|driven| {
            driven.handle_arming();
            driven.begin_wait(None) && driven.spin(None).is_some()
        });
        self.has_sleeper = self.locked(Driven::fall_asleep).is_some();
    }

    fn next_arrival(&self) -> Option<Instant> {
        let mut polled = [rustix::event::PollFd::new(
            &**self.doorbells,
            rustix::event::PollFlags::IN,
        )];
        let has_rung = rustix::event::poll(&mut polled, Some(&Default::default())) == Ok(1);
        let wire = self.wire.lock().unwrap();
        has_rung
            .then_some(wire.now)
            .or(wire.next_arrival((self.card.address, self.card.slot)))
    }

    /// When one of its threads next runs with no call from the program.
    pub fn next_wake(&self) -> Option<Instant> {
        let is_awake = self.next != Next::Sleep || !self.card.mailbox.lock().unwrap().is_empty();
        let arrival = (self.watches || self.has_sleeper)
            .then(|| self.next_arrival())
            .flatten();
        [is_awake.then(|| self.now()), self.alarm, arrival]
            .into_iter()
            .flatten()
            .min()
    }

    /// Runs each thread once that is awake, or that something wakes now.
    pub fn run_threads(&mut self) {
        self.read_mail();
        let now = self.now();
        let has_arrival = self.next_arrival().is_some_and(|at| at <= now);
        if self.has_sleeper && has_arrival {
            self.has_sleeper = false;
            self.locked(|driven| driven.wake_up(None));
        }
        let has_rung = self.alarm.take_if(|at| *at <= now).is_some();
        if self.next != Next::Sleep || has_rung || self.watches && has_arrival {
            let has_slept = std::mem::replace(&mut self.next, Next::Sleep) == Next::Sleep;
            if let next @ (Next::Drive | Next::Yield) = self.locked(|driven| driven.step(has_slept))
            {
                self.next = next;
            }
        }
    }
}
