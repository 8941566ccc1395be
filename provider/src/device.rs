//! The device: one port and one engine.

use std::sync::{Arc, Mutex};

use rxe_rs_transport::Counter;

use crate::engine::{Driver, Engine};
use crate::port_watch::{KnownPort, KnownPorts, Watcher};
use crate::sharing::Board;
use crate::{Context, Error, Port, PortCounters, Settings, lock};

/// It opens its sockets and starts its threads with its first QP or CM port, and ends them when the last
/// handle and object are dropped.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    settings: Settings,
    known: Arc<KnownPort>,
    all_known: KnownPorts,
    watcher: Mutex<Option<Watcher>>,
    driver: Arc<Driver>,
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
        let open = |known: &Arc<KnownPort>| {
            Self(Arc::new(Shared {
                settings: settings.clone(),
                known: known.clone(),
                all_known: all_known.clone(),
                watcher: Mutex::default(),
                driver: Arc::new(Driver::new(Engine::new(settings, known, &all_known))),
            }))
        };
        Ok(all_known.0.iter().map(open).collect())
    }

    /// A set of objects with its own queue of async events.
    pub fn create_context(&self) -> Result<Context, Error> {
        Context::new(self.clone())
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
        self.driver().take_leave();
    }

    /// Whether the device was running in the parent when this process was forked.
    /// Its objects then refuse every call, and the child must open a device of its own.
    pub fn is_inherited(&self) -> bool {
        self.driver().is_inherited()
    }

    pub(crate) fn driver(&self) -> &Driver {
        &self.0.driver
    }

    pub(crate) fn join_network(&self) -> Result<(), Error> {
        self.0
            .driver
            .join_network(&self.0.settings, || self.refresh_port())?;
        self.watch_port();
        Ok(())
    }

    pub(crate) fn check_same(&self, other: &Self) -> Result<(), Error> {
        Arc::ptr_eq(&self.0, &other.0)
            .then_some(())
            .ok_or(Error::OtherDevice)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.driver.is_inherited() {
            // Its descriptors were closed at the fork, and their numbers may be in use again.
            std::mem::forget(self.driver.clone());
        } else {
            self.driver.stop();
        }
    }
}
