//! Follows the interface, and tells every context when the port's state or GIDs change.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use std::sync::{Arc, Mutex, Weak};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use crate::system::{self, Private};
use crate::{AsyncEvent, AsyncEventKind, EventQueue, Port, lock};

/// The port as it was last read, and who hears of its changes.
pub(crate) struct KnownPort {
    port: Mutex<Arc<Port>>,
    /// How often it has been read.
    version: AtomicU64,
    is_held_down: AtomicBool,
    contexts: Mutex<Vec<Weak<EventQueue<AsyncEvent>>>>,
}

impl KnownPort {
    pub fn new(port: Port) -> Self {
        Self {
            port: Mutex::new(Arc::new(port)),
            version: AtomicU64::new(0),
            is_held_down: AtomicBool::new(false),
            contexts: Mutex::default(),
        }
    }

    pub fn port(&self) -> Arc<Port> {
        lock(&self.port).clone()
    }

    pub fn subscribe(&self, events: &Arc<EventQueue<AsyncEvent>>) {
        let mut contexts = lock(&self.contexts);
        contexts.retain(|context| context.strong_count() != 0);
        contexts.push(Arc::downgrade(events));
    }

    /// Makes it show as down, whatever the interface does.
    pub fn hold_down(&self, is_held: bool) {
        self.is_held_down.store(is_held, Relaxed);
        self.refresh();
    }

    pub fn raise(&self, kind: AsyncEventKind) {
        raise(&lock(&self.contexts), kind);
    }

    pub fn refresh(&self) -> Arc<Port> {
        // Held throughout, so that two readings cannot swap places.
        let contexts = lock(&self.contexts);
        let old = self.port();
        let mut new = old.read_again();
        new.is_up &= !self.is_held_down.load(Relaxed);
        let new = Arc::new(new);
        *lock(&self.port) = new.clone();
        self.version.fetch_add(1, Release);
        let changes = [
            (old.is_up != new.is_up).then_some(if new.is_up {
                AsyncEventKind::PortUp
            } else {
                AsyncEventKind::PortDown
            }),
            (old.gids != new.gids).then_some(AsyncEventKind::GidsChanged),
        ];
        for kind in changes.into_iter().flatten() {
            raise(&contexts, kind);
        }
        new
    }
}

fn raise(contexts: &[Weak<EventQueue<AsyncEvent>>], kind: AsyncEventKind) {
    for events in contexts.iter().filter_map(Weak::upgrade) {
        // A program that reads no events must not grow with a flapping link.
        events.withdraw(|event| event.kind == kind);
        events.push(AsyncEvent { kind, tag: 0 });
    }
}

/// The ports of the devices that were opened together.
#[derive(Clone)]
pub(crate) struct KnownPorts(pub Arc<[Arc<KnownPort>]>);

impl KnownPorts {
    pub fn iter(&self) -> impl Iterator<Item = Arc<Port>> {
        self.0.iter().map(|known| known.port())
    }

    /// It changes whenever any of them may have.
    #[inline]
    pub fn version(&self) -> u64 {
        self.0.iter().map(|known| known.version.load(Acquire)).sum()
    }

    pub fn with_address(&self, ip: IpAddr) -> Option<Arc<Port>> {
        self.iter().find(|port| port.has(ip))
    }

    pub fn have(&self, ip: IpAddr) -> bool {
        self.with_address(ip).is_some()
    }

    /// The port that has the address, or else the first.
    pub fn best_for(&self, ip: IpAddr) -> Arc<Port> {
        self.with_address(ip).unwrap_or_else(|| self.0[0].port())
    }
}

/// A thread that sleeps on the kernel's news of links and addresses, until this is dropped.
pub(crate) struct Watcher {
    stop: Option<Arc<Private<OwnedFd>>>,
    generation: u32,
}

impl Watcher {
    pub fn start(known: KnownPorts) -> io::Result<Self> {
        const GROUPS: i32 = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let news = Private::new(net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            flags,
            None,
        )?);
        net::bind(&*news, &SocketAddrNetlink::new(0, GROUPS as u32))?;
        let stop = Arc::new(Private::new(eventfd(0, EventfdFlags::CLOEXEC)?));
        let stopped = stop.clone();
        system::spawn(move || {
            loop {
                while net::recv(&*news, &mut [0; 1], RecvFlags::empty()).is_ok() {}
                known.0.iter().for_each(|port| drop(port.refresh()));
                let mut fds = [
                    PollFd::new(&*news, PollFlags::IN),
                    PollFd::new(&**stopped, PollFlags::IN),
                ];
                let _ = poll(&mut fds, None);
                if !fds[1].revents().is_empty() {
                    return;
                }
            }
        })?;
        Ok(Self {
            stop: Some(stop),
            generation: system::generation(),
        })
    }

    /// A forked child has neither the thread nor its descriptors.
    pub fn is_running(&self) -> bool {
        self.generation == system::generation()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        match self.stop.take() {
            Some(stop) if self.is_running() => system::signal(&stop),
            inherited => std::mem::forget(inherited),
        }
    }
}
