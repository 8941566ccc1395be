//! The control plane's lock and thread.

use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rxe_rs_error::Error;
use rxe_rs_link::{Faults, KnownPorts, PortWatch};
use rxe_rs_memory::Presence;
use rxe_rs_os as os;
use rxe_rs_os::{Guard, Lock, Private, log};
use rxe_rs_progress::{Inbox, LANES, Lanes, ProgressThread};
use rxe_rs_settings::Settings;
use rxe_rs_transport::Instant;

use crate::inventory::InventoryReport;
use crate::plane::Plane;

/// The longest that an exit waits for a lock, or for its DREQs to leave. With as many connections
/// as a device can have, the DREQs take 0.7 s.
const LONGEST_LEAVE: Duration = Duration::from_secs(2);

pub struct Control {
    state: Lock<Guarded>,
    /// The thread has a lock of its own, so that an exit can wake it while `state` is locked.
    worker: Lock<Option<Worker>>,
    lanes: Arc<Lanes>,
    ports: KnownPorts,
    settings: Settings,
    /// Set to have the thread end every connection, and cleared when it has.
    is_leaving: AtomicBool,
    must_end: AtomicBool,
}

struct Guarded {
    plane: Plane,
    /// When the thread next wakes by itself.
    wake_at: Option<Instant>,
    progress_threads: Vec<ProgressThread>,
}

struct Worker {
    inbox: Arc<Inbox>,
    thread: JoinHandle<()>,
}

impl Control {
    /// `index` is the device's place among `ports`.
    pub fn new(
        settings: &Settings,
        (ports, index): (&KnownPorts, usize),
        faults: Arc<Faults>,
        lanes: Arc<Lanes>,
        report_inventory: impl Fn() -> InventoryReport + Send + 'static,
    ) -> Arc<Self> {
        let device = (ports, index);
        let plane = Plane::new(settings, device, faults, lanes.clone(), report_inventory);
        Arc::new(Self {
            settings: settings.clone(),
            lanes,
            ports: ports.clone(),
            state: Lock::new(Guarded {
                plane,
                wake_at: None,
                progress_threads: Vec::new(),
            }),
            worker: Lock::default(),
            is_leaving: AtomicBool::new(false),
            must_end: AtomicBool::new(false),
        })
    }

    fn locked<R>(&self, call: impl FnOnce(&mut Guarded) -> R) -> Result<R, Error> {
        if self.lanes.are_inherited() {
            return Err(Error::Forked);
        }
        let mut state = self.state.lock();
        state.plane.now = rxe_rs_link::now();
        let result = call(&mut state);
        state.plane.flush();
        let deadline = state.plane.deadline();
        let is_sooner = deadline.is_some_and(|at| state.wake_at.is_none_or(|wake| at < wake));
        if is_sooner {
            state.wake_at = deadline;
        }
        drop(state);
        if is_sooner {
            self.wake();
        }
        log::catch_up();
        Ok(result)
    }

    /// Runs a call, and then sends what it has caused.
    pub(crate) fn call<R>(&self, call: impl FnOnce(&mut Plane) -> R) -> Result<R, Error> {
        self.locked(|state| call(&mut state.plane))
    }

    /// Reads the messages of other processes now, without waiting for the thread to do so.
    pub fn catch_up(&self) -> Result<(), Error> {
        self.call(|plane| (0..LANES).for_each(|lane| plane.read_mesh(lane)))
    }

    fn wake(&self) {
        if let Some(Worker { inbox, .. }) = &*self.worker.lock()
            && !inbox.doorbell().is_inherited()
        {
            inbox.doorbell().ring();
        }
    }

    /// Starts the thread unless it runs. It also follows the interfaces, so that their changes
    /// raise events by themselves.
    pub fn start(self: &Arc<Self>) -> Result<Arc<Inbox>, Error> {
        let mut worker = self.worker.lock();
        // A forked child has neither the thread nor its descriptors.
        std::mem::forget(worker.take_if(|it| it.inbox.doorbell().is_inherited()));
        if let Some(running) = &*worker {
            return Ok(running.inbox.clone());
        }
        let (inbox, watch) = (Arc::new(Inbox::new()?), PortWatch::open()?);
        watch.refresh(&self.ports);
        let (control, its_inbox) = (self.clone(), inbox.clone());
        let thread = os::await_start(|starting| {
            os::spawn(move || {
                drop(starting);
                control.run(&its_inbox, &watch)
            })
        })?;
        Ok(worker.insert(Worker { inbox, thread }).inbox.clone())
    }

    /// Gives a lane its slot, its sockets and its thread, unless it has them already.
    pub fn join(self: &Arc<Self>, lane: usize) -> Result<(), Error> {
        if self.lanes.has_joined(lane) {
            return Ok(());
        }
        let inbox = self.start()?;
        self.locked(|state| {
            if !self.lanes.has_joined(lane) {
                let thread = state.plane.join(lane, &self.settings, &inbox)?;
                state.progress_threads.push(thread);
                self.lanes.note_joined(lane);
                // The control thread must add the new member's sockets to those that it waits on.
                inbox.doorbell().ring();
            }
            Ok(())
        })?
    }

    fn run(&self, inbox: &Inbox, watch: &PortWatch) {
        let (mut awaited, mut presence) = (Awaited::default(), None);
        while !self.must_end.load(Relaxed) {
            // One packet's panic must not end the CM.
            let step = || self.step(inbox, watch, &mut awaited, &mut presence);
            let _ = catch_unwind(AssertUnwindSafe(step));
        }
    }

    fn step(
        &self,
        inbox: &Inbox,
        watch: &PortWatch,
        awaited: &mut Awaited,
        presence: &mut Option<Presence>,
    ) {
        let mut fds = vec![
            PollFd::new(inbox.doorbell(), PollFlags::IN),
            PollFd::new(watch, PollFlags::IN),
        ];
        fds.extend((awaited.meshes.iter()).map(|(_, mesh)| PollFd::new(&***mesh, PollFlags::IN)));
        let timeout = (awaited.deadline).map(|at| at - rxe_rs_link::now());
        os::wait_for(&mut fds, log::flush_before_sleep(timeout));
        let ready = Vec::from_iter(fds.iter().map(|fd| !fd.revents().is_empty()));
        if ready[0] {
            inbox.doorbell().clear();
        }
        if ready[1] {
            watch.refresh(&self.ports);
        }
        let (is_leaving, mut state) = (self.is_leaving.load(Relaxed), self.state.lock());
        let plane = &mut state.plane;
        // This thread lives as long as the device, whereas the one that has joined may end at once.
        if presence.is_none() {
            *presence = plane.exposure.as_ref().and_then(Presence::show);
        }
        plane.now = rxe_rs_link::now();
        if ready[1] {
            plane.cm.report_removals();
        }
        for ((lane, _), _) in awaited.meshes.iter().zip(&ready[2..]).filter(|it| *it.1) {
            plane.read_mesh(*lane);
        }
        (inbox.take().into_iter()).for_each(|packet| plane.handle_diverted(packet));
        plane.handle_timers();
        if is_leaving {
            plane.cm.abandon_all(plane.now);
        }
        plane.flush();
        if is_leaving && !plane.has_mads() {
            self.is_leaving.store(false, Relaxed);
        }
        let members = plane.members.iter().enumerate();
        awaited.meshes =
            Vec::from_iter(members.filter_map(|(lane, it)| Some((lane, it.as_ref()?.readiness()))));
        awaited.deadline = plane.deadline();
        state.wake_at = awaited.deadline;
    }

    /// Sends the ACKs that peers are owed, and then ends every CM connection. It waits for no lock,
    /// since `exit` may come from a signal handler on a thread that holds one.
    pub fn take_leave(&self) {
        if self.lanes.are_inherited() || !self.lanes.has_joined(0) {
            return;
        }
        self.lanes.drivers().for_each(|driver| driver.take_leave());
        let is_settled =
            |state: Guard<Guarded>| !state.plane.cm.has_connections() && !state.plane.has_mads();
        if !self.state.try_lock().is_some_and(is_settled) {
            self.is_leaving.store(true, Relaxed);
            let ring = |worker: Guard<Option<Worker>>| {
                worker.iter().for_each(|it| it.inbox.doorbell().ring())
            };
            os::wait_until(LONGEST_LEAVE, || self.worker.try_lock().map(ring).is_some());
            os::wait_until(LONGEST_LEAVE, || !self.is_leaving.load(Relaxed));
            self.lanes.driver(0).take_leave();
        }
    }

    /// Ends the threads. It must not be called in a child that has inherited running lanes.
    pub fn stop(&self) {
        self.must_end.store(true, Relaxed);
        let worker = self.worker.lock().take();
        match worker {
            Some(worker) if !worker.inbox.doorbell().is_inherited() => {
                worker.inbox.doorbell().ring();
                let _ = worker.thread.join();
            }
            inherited => std::mem::forget(inherited),
        }
        let threads = std::mem::take(&mut self.state.lock().progress_threads);
        drop(threads);
    }
}

/// What the thread sleeps on, beside its inbox and the interfaces.
#[derive(Default)]
struct Awaited {
    /// Each lane that has joined, with the descriptor that shows messages from other processes.
    meshes: Vec<(usize, Arc<Private<OwnedFd>>)>,
    deadline: Option<Instant>,
}
