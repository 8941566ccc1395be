//! The device: one port, and the lanes that serve it.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rxe_rs_transport::Counter;

use crate::Milestone;
use crate::engine::{Driver, Engine};
use crate::faults::Faults;
use crate::lanes::Lanes;
use crate::memory::Regions;
use crate::objects::Census;
use crate::port_watch::{KnownPort, KnownPorts, Watcher};
use crate::sharing::Board;
use crate::status::ObjectCounts;
use crate::strict::Strict;
use crate::{
    AsyncEventKind, Call, Context, Error, Gid, Key, Port, PortCounters, Settings, explain, lock,
};

/// A soft RoCEv2 adapter with one port. Clones are handles to the same device.
///
/// It opens its sockets and starts its threads with its first QP or CM port, and ends them when the last
/// handle and object are dropped.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    name: String,
    counts: Arc<ObjectCounts>,
    settings: Settings,
    known: Arc<KnownPort>,
    all_known: KnownPorts,
    watcher: Mutex<Option<Watcher>>,
    lanes: Lanes,
    regions: Arc<Mutex<Regions>>,
    census: Mutex<Census>,
    faults: Option<Arc<Faults>>,
    strict: Option<Strict>,
}

pub(crate) struct WeakDevice(Weak<Shared>);

impl WeakDevice {
    /// As a NIC's fatal error does.
    pub fn fail(&self) {
        let Some(shared) = self.0.upgrade() else {
            return;
        };
        shared.known.raise(AsyncEventKind::DeviceFatal);
        let engines = shared
            .lanes
            .drivers
            .iter()
            .filter_map(|lane| lane.lock().ok());
        engines.for_each(|mut engine| engine.fail_all());
    }
}

impl Device {
    /// The counters' names, in the order of [`Self::counters`].
    pub const COUNTERS: &[&str] = &Counter::NAMES;

    /// No vendor has this OUI.
    #[doc(hidden)]
    pub const VENDOR_ID: u32 = 0xff_ffff;

    /// The first device of [`Self::open_all`].
    pub fn open(settings: Settings) -> Result<Self, Error> {
        Ok(Self::open_all(&settings)?.swap_remove(0))
    }

    /// A device for each interface. The CM of each reaches the addresses of all.
    pub fn open_all(settings: &Settings) -> Result<Vec<Self>, Error> {
        let names = settings.netdevs.iter().map(|name| Some(name.as_str()));
        let ports = names
            .chain(settings.netdevs.is_empty().then_some(None))
            .map(|name| Ok(Arc::new(KnownPort::new(Port::find(name)?))));
        let all_known = KnownPorts(ports.collect::<Result<_, Error>>()?);
        explain::configure(settings);
        let faults = Faults::new(settings, &all_known);
        if let Some(file) = &settings.milestones {
            Milestone::record_in(file);
        }
        let open = |(index, known): (usize, &Arc<KnownPort>)| {
            let counts = Arc::<ObjectCounts>::default();
            let regions = Arc::<Mutex<Regions>>::default();
            let engine = |lane| {
                Engine::new(
                    settings,
                    known,
                    &all_known,
                    regions.clone(),
                    faults.clone(),
                    (lane == 0).then(|| counts.clone()),
                )
            };
            Self(Arc::new(Shared {
                name: settings.device_name(index),
                counts: counts.clone(),
                settings: settings.clone(),
                known: known.clone(),
                all_known: all_known.clone(),
                watcher: Mutex::default(),
                lanes: Lanes::new(|lane| Arc::new(Driver::new(engine(lane)))),
                regions,
                census: Mutex::default(),
                faults: faults.clone(),
                strict: settings.strict.then(Strict::default),
            }))
        };
        let devices: Vec<_> = all_known.0.iter().enumerate().map(open).collect();
        let weak = || {
            Vec::from_iter(
                devices
                    .iter()
                    .map(|device| WeakDevice(Arc::downgrade(&device.0))),
            )
        };
        faults.inspect(|faults| _ = faults.devices.get_or_init(weak));
        Ok(devices)
    }

    /// A set of objects with its own queue of async events.
    pub fn create_context(&self) -> Result<Context, Error> {
        Milestone::OpenedContext.reach();
        Context::new(self.clone())
    }

    /// As `ibv_devices` shows it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn counts(&self) -> &ObjectCounts {
        &self.0.counts
    }

    /// Those that it was opened with.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Fails if a fault says that this call shall.
    #[doc(hidden)]
    pub fn before_call(&self, call: Call) -> Result<(), Error> {
        self.0
            .faults
            .as_ref()
            .map_or(Ok(()), |faults| faults.before_call(call))
    }

    #[inline]
    pub(crate) fn strict(&self) -> Option<&Strict> {
        self.0.strict.as_ref()
    }

    pub(crate) fn is_own_address(&self, gid: Gid) -> bool {
        self.0.all_known.have(gid.ip())
    }

    /// The port as it was last read.
    pub fn port(&self) -> Arc<Port> {
        self.0.known.port()
    }

    /// Reads the interface again. One that has gone shows as down.
    pub fn refresh_port(&self) -> Arc<Port> {
        self.0.known.refresh()
    }

    /// Starts a thread that follows the interface, so that changes raise events by themselves.
    /// The first QP or CM port does this too.
    #[doc(hidden)]
    pub fn watch_port(&self) {
        let mut watcher = lock(&self.0.watcher);
        if !watcher.as_ref().is_some_and(Watcher::is_running) {
            // Where netlink is forbidden, changes show at the next query.
            *watcher = Watcher::start(self.0.all_known.clone()).ok();
        }
    }

    pub(crate) fn known_port(&self) -> &KnownPort {
        &self.0.known
    }

    /// The nanoseconds that timestamps count, which are those of `CLOCK_MONOTONIC`.
    #[doc(hidden)]
    pub fn clock() -> u64 {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
    }

    /// The sums over all of the user's processes that have had this port.
    pub fn counters(&self) -> Vec<u64> {
        self.board().read().totals.into()
    }

    #[doc(hidden)]
    pub fn port_counters(&self) -> PortCounters {
        PortCounters::new(&self.board().read())
    }

    fn board(&self) -> Board {
        Board {
            ifindex: self.port().ifindex,
            udp_port: self.0.settings.udp_port,
        }
    }

    /// Sends the ACKs that peers are owed, and ends every CM connection.
    /// Call it before exiting with objects still open.
    pub fn prepare_for_exit(&self) {
        // The first has the CM, whose DREQs must follow every ACK.
        self.0
            .lanes
            .drivers
            .iter()
            .rev()
            .for_each(|driver| driver.take_leave());
    }

    /// Whether the device was running in the parent when this process was forked.
    /// Its objects then refuse every call, and the child must open a device of its own.
    #[doc(hidden)]
    pub fn is_inherited(&self) -> bool {
        self.driver().is_inherited()
    }

    /// The first lane's.
    pub(crate) fn driver(&self) -> &Driver {
        &self.0.lanes.drivers[0]
    }

    #[inline]
    pub(crate) fn lanes(&self) -> &Lanes {
        &self.0.lanes
    }

    fn lock<'a, T>(&self, mutex: &'a Mutex<T>) -> Result<MutexGuard<'a, T>, Error> {
        (!self.is_inherited())
            .then(|| lock(mutex))
            .ok_or(Error::Forked)
    }

    pub(crate) fn census(&self) -> Result<MutexGuard<'_, Census>, Error> {
        self.lock(&self.0.census)
    }

    pub(crate) fn regions(&self) -> Result<MutexGuard<'_, Regions>, Error> {
        self.lock(&self.0.regions)
    }

    /// After this, no lane is using the region as it was.
    pub(crate) fn forget_region(&self, key: Key) -> Result<(), Error> {
        self.0.lanes.drivers.iter().try_for_each(|driver| {
            driver
                .lock_quietly()
                .map(|mut engine| engine.resources.regions.forget(key))
        })
    }

    pub(crate) fn join_network(&self) -> Result<(), Error> {
        self.join_lane(0)?;
        self.watch_port();
        Ok(())
    }

    pub(crate) fn join_lane(&self, lane: usize) -> Result<(), Error> {
        self.0
            .lanes
            .join(lane, &self.0.settings, || self.refresh_port())
    }

    pub(crate) fn check_same(&self, other: &Self) -> Result<(), Error> {
        Arc::ptr_eq(&self.0, &other.0)
            .then_some(())
            .ok_or(Error::OtherDevice)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let drivers = &self.lanes.drivers;
        if drivers[0].is_inherited() {
            // Their descriptors were closed at the fork, and the numbers may be in use again.
            std::mem::forget(drivers.clone());
        } else {
            drivers.iter().for_each(|driver| driver.stop());
        }
    }
}
