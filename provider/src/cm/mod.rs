//! The connection manager as programs know it: ids with IP addresses and ports, and their events.

mod addresses;
mod api;
mod calls;
mod event;
mod messages;
mod neighbours;
mod trace;
mod watch;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use rxe_rs_packet::mad::Mad;
use rxe_rs_packet::{Mtu, Psn, Service};
use rxe_rs_transport::Path;
use rxe_rs_transport::cm::{CommId, Config, Fresh, Listeners, Manager};

use self::neighbours::Neighbours;
use self::watch::Watch;
use crate::port_watch::KnownPorts;
use crate::sharing::{Claim, Slot};
use crate::{EventQueue, Settings, limits, system};
pub use api::{CmChannel, CmId};
pub use event::{CmEvent, CmEventKind};
pub(crate) use messages::Recipient;

/// The Q_Key of every UD service and multicast group.
pub(crate) const UDP_QKEY: u32 = 0x0123_4567;
const HOP_LIMIT: u8 = 64;
/// 268 ms.
const ACK_TIMEOUT: u8 = 16;

/// The discriminants are those of `rdma_port_space`, and the upper part of a service ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PortSpace {
    Tcp = 0x0106,
    Udp = 0x0111,
    Ib = 0x013f,
    Ipoib = 0x0002,
}

impl PortSpace {
    pub(crate) const ALL: [Self; 4] = [Self::Tcp, Self::Udp, Self::Ib, Self::Ipoib];

    #[doc(hidden)]
    pub fn from_code(code: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|&space| space as u64 == code)
    }

    pub(crate) fn index(self) -> u64 {
        Self::ALL
            .into_iter()
            .take_while(|&space| space != self)
            .count() as u64
    }

    pub(crate) fn service_id(self, port: u16) -> u64 {
        (self as u64) << 16 | u64::from(port)
    }
}

/// What `rdma_set_option` sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CmOption {
    TypeOfService(u8),
    /// Ids that all set it may share a port, as long as none listens.
    ReuseAddress(bool),
    /// An IPv6 wildcard does not take in IPv4.
    OneFamily(bool),
    /// The QP's timeout exponent.
    AckTimeout(u8),
}

/// What an id knows of its two ends.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CmRoute {
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    /// From when the id is tied to the device. The destination comes with the peer.
    pub path: Option<Path>,
    /// From when the route is resolved.
    pub mtu: Option<Mtu>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Idle,
    Bound,
    /// It waits for its next hop, which will give it these two ends and this path.
    Resolving(SocketAddr, SocketAddr, Path),
    AddressResolved,
    RouteResolved,
    Listening {
        backlog: u32,
        unread: u32,
    },
    /// A request of this listener that the program has not read.
    Offered {
        listener: u64,
    },
    Connection,
}

struct Id {
    channel: Arc<EventQueue<CmEvent>>,
    /// It gets no events: it is a request that is not yet accepted, or it is about to go.
    is_muted: bool,
    space: PortSpace,
    service: Service,
    stage: Stage,
    route: CmRoute,
    claim: Option<Claim>,
    comm: Option<CommId>,
    type_of_service: Option<u8>,
    ack_timeout: Option<u8>,
    reuses_address: bool,
    one_family: Option<bool>,
}

pub(crate) struct Cm {
    pub ports: KnownPorts,
    udp_port: u16,
    is_traced: bool,
    ids: FxHashMap<u64, Id>,
    last_key: u64,
    manager: Manager,
    keys: FxHashMap<CommId, u64>,
    /// Listeners by service ID. Those by address are among the ports.
    services: Listeners<u64>,
    outgoing: VecDeque<(Path, Mad)>,
    watch: Watch,
    neighbours: Neighbours,
}

impl Id {
    fn new(channel: Arc<EventQueue<CmEvent>>, space: PortSpace, service: Service) -> Self {
        Self {
            channel,
            is_muted: false,
            space,
            service,
            stage: Stage::Idle,
            route: CmRoute::default(),
            claim: None,
            comm: None,
            type_of_service: None,
            ack_timeout: None,
            reuses_address: false,
            one_family: None,
        }
    }
}

impl Cm {
    pub fn new(settings: &Settings, ports: KnownPorts) -> Self {
        let guid = ports.0[0].port().guid;
        Self {
            manager: Manager::new(Config {
                guid,
                response_timeout: settings.cm_response_timeout,
                ack_delay: limits::ACK_DELAY,
            }),
            ports,
            udp_port: settings.udp_port,
            is_traced: settings.trace_cm,
            ids: FxHashMap::default(),
            last_key: 0,
            keys: FxHashMap::default(),
            services: Listeners::default(),
            outgoing: VecDeque::new(),
            watch: Watch::default(),
            neighbours: Neighbours::default(),
        }
    }

    fn insert(&mut self, id: Id) -> u64 {
        self.last_key += 1;
        self.keys.extend(id.comm.map(|comm| (comm, self.last_key)));
        self.ids.insert(self.last_key, id);
        self.last_key
    }

    /// An id lives as long as its handle.
    fn id(&mut self, key: u64) -> &mut Id {
        self.ids.get_mut(&key).expect("a handle's id exists")
    }

    fn enter(&mut self, key: u64, stage: Stage) {
        self.id(key).stage = stage;
        self.trace_stage(key);
    }

    fn raise(&mut self, key: u64, kind: CmEventKind, private_data: Vec<u8>) {
        self.explain(key, kind);
        let id = self.id(key);
        if !id.is_muted {
            id.channel.push(CmEvent {
                id: key,
                kind,
                private_data,
            });
        }
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        !self.outgoing.is_empty()
    }

    pub fn has_connections(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn next_mad(&mut self) -> Option<(Path, Mad)> {
        self.outgoing.pop_front()
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.manager
            .deadline()
            .into_iter()
            .chain(self.neighbours.deadline())
            .chain(self.watch.deadline)
            .chain(self.watch.again.front().map(|(at, _)| *at))
            .min()
    }

    pub fn handle_timers(&mut self, now: Instant) {
        self.finish_resolving(now);
        self.probe_neighbours_again(now);
        self.manager.handle_timers(now);
        self.take_outputs(now);
    }
}

fn fresh(manager: &Manager, slot: Slot) -> Fresh {
    let mut ids = std::iter::repeat_with(|| CommId(slot.comm_id(system::random())));
    let id = ids
        .find(|&id| manager.get(id).is_none())
        .expect("the iterator has no end");
    Fresh {
        id,
        psn: Psn::new(system::random()),
    }
}
