//! An engine: one lane's QPs and links, behind one lock. Whoever holds the lock may take a turn.

mod completions;
mod driver;
mod entry;
mod groups;
mod held;
mod ingress;
mod management;
mod news;
mod numbers;
mod progress;
mod qps;
mod resources;
mod schedule;
mod tap;
mod turn;
mod xrc;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rxe_rs_packet::{Qpn, Service};
use rxe_rs_transport::{AttributeMask, Attributes, Host, QpEvent, QpSpec, SrqId, State};

use self::ingress::Ingress;
use self::qps::Qps;
use self::resources::Resources;
use self::tap::Tap;
use self::xrc::Xrc;
use crate::capture::Capture;
use crate::cm::Cm;
use crate::faults::Faults;
use crate::link::{Addresses, Inlets, Link, Prober, Receiver};
use crate::mad::{Agents, Node};
use crate::memory::Regions;
use crate::port_watch::{KnownPort, KnownPorts};
use crate::sharing::{Board, Member, OwnRow, Slot};
use crate::status::ObjectCounts;
use crate::system::Private;
use crate::{AsyncEventKind, Error, Port, Settings};
pub(crate) use completions::Completions;
pub use completions::Notify;
pub(crate) use driver::{Driver, Locked};
pub(crate) use resources::{Owner, Srq, XrcBinding};
pub(crate) use xrc::FileId;

/// What exists from the first QP on.
struct Network {
    link: Link,
    inlets: Inlets,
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
    pub xrc: Xrc,
    network: Option<Network>,
    faults: Option<Arc<Faults>>,
    is_first_lane: bool,
    /// The last packet came by the same-host link.
    is_local: bool,
    socket_rest: u8,
}

impl Engine {
    pub fn new(
        settings: &Settings,
        own: &Arc<KnownPort>,
        all: &KnownPorts,
        regions: Arc<Mutex<Regions>>,
        faults: Option<Arc<Faults>>,
        counts: Option<Arc<ObjectCounts>>,
    ) -> Self {
        Self {
            qps: Qps::default(),
            resources: Resources::new(settings, Addresses::new(all, own), regions)
                .with_counts(counts.clone()),
            cm: Cm::new(settings, all.clone()),
            agents: Agents::new(Node {
                known: own.clone(),
                udp_port: settings.udp_port,
                is_discoverable: settings.discoverable,
            }),
            xrc: Xrc::default(),
            network: None,
            faults,
            is_first_lane: counts.is_some(),
            is_local: false,
            socket_rest: 0,
        }
    }

    /// Returns the descriptors that show packets and news from other processes.
    fn join_network(
        &mut self,
        settings: &Settings,
        port: &Port,
    ) -> Result<(Receiver, Private<OwnedFd>), Error> {
        self.resources.outbox.senders.addresses.refresh();
        let (member, receiver) = Member::join(settings, self.is_first_lane)?;
        let link = Link::new(settings, receiver.clone())?;
        self.resources.connect(receiver.recv_buffer_size()?);
        member
            .ring_takers()
            .for_each(|(slot, peer)| self.resources.outlets.allow(slot, peer));
        self.resources.tap = Tap::new(
            self.faults.clone(),
            settings.capture.as_deref().and_then(Capture::open),
        );
        self.qps.number_from(member.slot());
        let news = Private::new(member.as_fd().try_clone_to_owned()?);
        let board = Board {
            ifindex: port.ifindex,
            udp_port: settings.udp_port,
        };
        self.network = Some(Network {
            row: board.take_row(member.slot(), settings.discoverable).ok(),
            link,
            inlets: Inlets::default(),
            member,
            prober: None,
        });
        Ok((receiver, news))
    }

    pub fn slot(&self) -> Option<Slot> {
        Some(self.network.as_ref()?.member.slot())
    }

    /// How many other slots of the port are taken.
    pub fn neighbours(&self) -> usize {
        self.network
            .as_ref()
            .map_or(0, |network| network.member.other_slots().len())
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
        crate::Milestone::MadeQp.reach();
        let qpn = self.qps.create(spec, owner);
        self.faults
            .iter()
            .for_each(|faults| faults.note_new_qp(qpn));
        Ok(qpn)
    }

    pub fn fail_all(&mut self) {
        for qpn in Vec::from_iter(self.qps.entries.keys().copied()) {
            self.qps.with(qpn, &mut self.resources, |_, resources| {
                resources.raise(QpEvent::Fatal)
            });
        }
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

    pub fn modify_qp(
        &mut self,
        qpn: Qpn,
        new: &Attributes,
        mask: AttributeMask,
    ) -> Result<(), Error> {
        let state = mask.contains(AttributeMask::STATE).then_some(new.state);
        if mask.contains(AttributeMask::AV) {
            // The peer may have joined a moment ago, and its first packets should take its ring.
            self.handle_news();
            // That may have taken a bell or a ring that was for the progress thread.
            self.request_bells();
        } else if state == Some(State::Error) {
            self.catch_up();
        }
        // A NIC would have sent what was posted before this call.
        self.drain();
        self.qps.modify(qpn, new, mask, &mut self.resources)?;
        if let (Some(State::Reset | State::Error), Some((mut ingress, ..))) =
            (state, self.ingress())
        {
            ingress.recall(qpn);
        }
        Ok(())
    }

    /// The QP goes with its last owner. Returns whether this was it.
    pub fn destroy_qp(&mut self, qpn: Qpn, owner: &Owner) -> bool {
        self.drain();
        let is_last = !self.qps.remove_owner(qpn, owner);
        if let Some((mut ingress, ..)) = self.ingress().filter(|_| is_last) {
            ingress.recall(qpn);
            ingress.qps.remove(qpn, ingress.resources);
            self.faults.iter().for_each(|faults| faults.forget_qp(qpn));
        }
        is_last
    }
}
