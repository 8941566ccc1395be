//! The engine: all QPs and the link, behind one lock. Whoever holds the lock may take a turn.

mod completions;
mod driver;
mod groups;
mod held;
mod ingress;
mod management;
mod progress;
mod qps;
mod resources;
mod schedule;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rxe_rs_packet::{Qpn, Service};
use rxe_rs_transport::{Counter, QpSpec, SrqId};

use self::ingress::Ingress;
use self::qps::Qps;
use self::resources::Resources;
use crate::cm::Cm;
use crate::link::{Link, Outbox, Prober, Receiver, Scope, Senders};
use crate::mad::{Agents, Node};
use crate::port_watch::{KnownPort, KnownPorts};
use crate::sharing::{Board, Member, OwnRow, Slot, Tidings};
use crate::system::Private;
use crate::{AsyncEventKind, Error, Port, Settings};
pub(crate) use completions::Completions;
pub use completions::Notify;
pub(crate) use driver::{Driver, Locked};
pub(crate) use resources::{Owner, Srq, XrcBinding};

/// The most outboxes that one turn fills, so that it soon looks at what has arrived.
const TURN_OUTBOXES: usize = 4;
/// How soon to try again when the socket has no room.
const FULL_SOCKET_PAUSE: Duration = Duration::from_micros(200);
/// How long destroy and exit wait for room in the socket.
const LINGER: Duration = Duration::from_millis(200);

/// What exists from the first QP on.
struct Network {
    link: Link,
    member: Member,
    /// Opened for the first connection that needs watching.
    prober: Option<Prober>,
    /// Missing where no directory can be written.
    row: Option<OwnRow>,
}

pub(crate) struct Engine {
    pub qps: Qps,
    pub resources: Resources,
    pub cm: Cm,
    pub agents: Agents,
    network: Option<Network>,
}

impl Engine {
    pub fn new(settings: &Settings, own: &Arc<KnownPort>, all: &KnownPorts) -> Self {
        Self {
            qps: Qps::default(),
            resources: Resources::new(settings),
            cm: Cm::new(settings, all.clone()),
            agents: Agents::new(Node {
                known: own.clone(),
                udp_port: settings.udp_port,
                is_discoverable: settings.discoverable,
            }),
            network: None,
        }
    }

    /// Returns the descriptors that show packets and news from other processes.
    fn join_network(
        &mut self,
        settings: &Settings,
        port: &Port,
    ) -> Result<(Receiver, Private<OwnedFd>), Error> {
        let senders = Senders::open(
            settings.udp_port,
            settings.socket_buffer,
            Scope {
                ifindex: port.ifindex,
                ports: self.cm.ports.clone(),
            },
            port.gids.first().copied(),
        )?;
        let outbox = Outbox::new(&senders);
        let (member, receiver) = Member::join(settings)?;
        let link = Link::new(settings, receiver.clone(), senders)?;
        self.resources.connect(outbox, receiver.recv_buffer_size()?);
        self.qps.slot = Some(member.slot());
        let news = Private::new(member.as_fd().try_clone_to_owned()?);
        let board = Board {
            ifindex: port.ifindex,
            udp_port: settings.udp_port,
        };
        self.network = Some(Network {
            row: board.take_row(member.slot(), settings.discoverable).ok(),
            link,
            member,
            prober: None,
        });
        Ok((receiver, news))
    }

    /// Takes in what has arrived and what is due. Returns whether there was anything.
    fn receive(&mut self, is_spinning: bool) -> bool {
        let Self {
            qps,
            resources,
            cm,
            agents,
            network:
                Some(Network {
                    link,
                    member,
                    prober,
                    ..
                }),
        } = self
        else {
            return false;
        };
        qps.release_held(resources);
        let datagrams = link.receive(is_spinning, |datagram| {
            Ingress {
                qps,
                resources,
                cm,
                agents,
                member,
            }
            .handle_datagram(datagram)
        });
        member.handle_timer(resources.now);
        if cm.deadline().is_some_and(|at| at <= resources.now) {
            management::handle_timers(cm, link, prober, resources.now);
        }
        agents.handle_timers(resources.now);
        let had_input = datagrams + qps.handle_timers(resources) != 0;
        if had_input {
            self.show_counts();
        }
        had_input
    }

    #[inline]
    fn show_counts(&self) {
        if let Some(Network { row: Some(row), .. }) = &self.network {
            row.show_counts(&self.resources.counters);
        }
    }

    pub fn slot(&self) -> Option<Slot> {
        self.qps.slot
    }

    fn handle_news(&mut self) {
        let Self {
            qps,
            resources,
            cm,
            agents,
            network: Some(Network { member, .. }),
        } = self
        else {
            return;
        };
        member.handle_news(resources.now, |member, tidings| match tidings {
            Tidings::Packet(envelope, bytes) => Ingress {
                qps,
                resources,
                cm,
                agents,
                member,
            }
            .handle_passed_on(envelope, bytes),
            Tidings::Left(slot) => cm.suspect_neighbour(slot),
        });
        self.show_counts();
    }

    /// Whether `transmit` may have anything to do, ACKs aside.
    fn has_output(&self) -> bool {
        self.qps.is_ready()
            || self.qps.is_congested()
            || self.has_mads()
            || !self.resources.outbox.is_empty()
    }

    fn has_mads(&self) -> bool {
        self.cm.has_output() || !self.agents.outgoing.is_empty()
    }

    /// Gives each ready QP its turn. An ACK goes last, where it can end a GSO batch.
    fn transmit(&mut self, with_acks: bool) {
        let Self {
            qps,
            resources,
            cm,
            agents,
            network: Some(Network { link, .. }),
        } = self
        else {
            return;
        };
        for _ in 0..TURN_OUTBOXES {
            management::transmit(cm, agents, resources);
            qps.transmit(resources);
            if with_acks {
                qps.acknowledge(resources);
            }
            let is_more = qps.is_ready() || resources.outbox.room() == 0;
            resources.counters[Counter::SentBytes as usize] +=
                link.send(&mut resources.outbox) as u64;
            if !is_more || !resources.outbox.is_empty() {
                break;
            }
        }
        self.show_counts();
    }

    /// Runs a CM call. One that needs ports comes after the device has joined the network.
    pub fn call_cm<R>(
        &mut self,
        call: impl FnOnce(&mut Cm, Option<&mut Member>, Instant) -> R,
    ) -> R {
        let result = call(
            &mut self.cm,
            self.network.as_mut().map(|network| &mut network.member),
            self.resources.now,
        );
        self.cm.take_outputs(self.resources.now);
        result
    }

    /// When a turn is next needed, if no packet comes.
    fn deadline(&self) -> Option<Instant> {
        let now = self.resources.now;
        if !self.resources.outbox.is_empty() {
            return Some(now + FULL_SOCKET_PAUSE);
        }
        if self.qps.is_ready() || self.qps.owe_acks() || self.has_mads() {
            return Some(now);
        }
        let member = self
            .network
            .as_ref()
            .and_then(|network| network.member.deadline());
        self.qps
            .deadline()
            .into_iter()
            .chain(member)
            .chain(self.cm.deadline())
            .chain(self.agents.deadline())
            .min()
    }

    /// Sends the ACKs that we owe and all that is already built, as a process may exit next.
    pub fn drain(&mut self) {
        let give_up = self.resources.now + LINGER;
        loop {
            self.transmit(true);
            if self.resources.outbox.is_empty() && !self.qps.owe_acks() && !self.has_mads()
                || Instant::now() > give_up
            {
                return;
            }
            std::thread::sleep(FULL_SOCKET_PAUSE);
        }
    }

    /// The ACKs go first, so that a peer sees its last completion before it is disconnected.
    fn take_leave(&mut self) {
        self.drain();
        self.cm.abandon_all(self.resources.now);
        self.drain();
    }

    pub fn create_qp(&mut self, spec: QpSpec, owner: Owner) -> Result<Qpn, Error> {
        if let Some(network) = self
            .network
            .as_ref()
            .filter(|_| spec.service == Service::Ud)
        {
            network.link.serve_datagrams()?;
        }
        self.qps.create(spec, owner)
    }

    /// An XRC target that is halfway through a message to it fails.
    pub fn destroy_srq(&mut self, id: SrqId) {
        let Self { qps, resources, .. } = self;
        if resources.srqs[id.0].xrc.is_some() {
            let filling = qps
                .entries
                .iter()
                .filter(|(_, entry)| entry.qp.shared_queue() == Some((id, true)));
            for qpn in filling.map(|(&qpn, _)| qpn).collect::<Vec<_>>() {
                qps.with(qpn, resources, |qp, resources| qp.abort(resources));
            }
        }
        resources
            .srqs
            .remove(id.0)
            .owner
            .withdraw(|kind| kind == AsyncEventKind::SrqLimit);
    }

    pub fn destroy_qp(&mut self, qpn: Qpn) {
        self.drain();
        self.qps.remove(qpn, &mut self.resources);
    }
}
