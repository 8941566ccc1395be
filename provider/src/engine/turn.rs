//! One turn of an engine: what has arrived goes in, and what is ready goes out.

use std::time::{Duration, Instant};

use rxe_rs_transport::Counter;

use super::ingress::{Ingress, Way};
use super::{Engine, Network, management};
use crate::link::{Inlets, Link};

/// The most outboxes that one turn fills, so that it soon looks at what has arrived.
const TURN_OUTBOXES: usize = 2;
/// How soon to try again when the socket has no room.
const FULL_SOCKET_PAUSE: Duration = Duration::from_micros(200);
/// How long destroy and exit wait for room in the socket.
const LINGER: Duration = Duration::from_millis(200);
/// While only the same-host link brings packets, a poller spares the socket this many turns.
const SOCKET_REST: u8 = 15;

/// What a turn has taken in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Input {
    #[default]
    None,
    Some,
    /// So much that more is surely on its way.
    Stream,
}

impl Engine {
    #[inline]
    pub(super) fn ingress(&mut self) -> Option<(Ingress<'_>, &mut Link, &mut Inlets)> {
        let Network {
            link,
            inlets,
            member,
            ..
        } = self.network.as_mut()?;
        let ingress = Ingress {
            qps: &mut self.qps,
            resources: &mut self.resources,
            cm: &mut self.cm,
            agents: &mut self.agents,
            xrc: &mut self.xrc,
            member,
        };
        Some((ingress, link, inlets))
    }

    /// Takes in what has arrived and what is due.
    pub(super) fn receive(&mut self, is_spinning: bool) -> Input {
        const STREAM_PACKETS: u64 = 8;
        let received = |engine: &Self| engine.resources.counters[Counter::Received as usize];
        let before = received(self);
        let rests = is_spinning && self.is_local && self.socket_rest != 0;
        let Some((mut ingress, link, inlets)) = self.ingress() else {
            return Input::None;
        };
        ingress.resources.outbox.senders.addresses.refresh();
        ingress.qps.release_held(ingress.resources);
        let local = inlets.receive(link.udp_port(), |mut envelope, bytes| {
            ingress.admit(&mut envelope, bytes, Way::Sound)
        });
        let datagrams = match rests {
            true => 0,
            false => link.receive(is_spinning, |datagram| ingress.handle_datagram(datagram)),
        };
        let late = if ingress.resources.tap.is_some() {
            ingress.take_what_waited()
        } else {
            0
        };
        self.socket_rest = if rests {
            self.socket_rest - 1
        } else {
            SOCKET_REST
        };
        self.is_local = datagrams == 0 && (local != 0 || self.is_local);
        if local + datagrams + late + self.handle_timers() == 0 {
            return Input::None;
        }
        self.show();
        if received(self) - before < STREAM_PACKETS {
            Input::Some
        } else {
            Input::Stream
        }
    }

    /// Returns how many of the QPs' were due.
    #[inline]
    fn handle_timers(&mut self) -> usize {
        let now = self.resources.now;
        if let Some(Network {
            link,
            member,
            prober,
            ..
        }) = &mut self.network
        {
            member.handle_timer(now);
            if self.cm.deadline().is_some_and(|at| at <= now) {
                management::handle_timers(&mut self.cm, link, prober, &self.resources);
            }
        }
        self.agents.handle_timers(now);
        self.qps.handle_timers(&mut self.resources)
    }

    #[inline]
    pub(super) fn show(&mut self) {
        if let Some(Network { row: Some(row), .. }) = &self.network {
            row.show_counts(&self.resources.counters);
            if std::mem::take(&mut self.resources.connections_changed) {
                row.show_peers(self.resources.connections.keys().copied());
            }
        }
    }

    /// Whether `transmit` may have anything to do, ACKs aside.
    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.qps.is_ready()
            || self.qps.is_congested()
            || self.has_mads()
            || !self.resources.outbox.is_empty()
            || self.resources.outlets.need_flush()
            || self.resources.tap.is_some()
    }

    #[inline]
    fn has_mads(&self) -> bool {
        self.cm.has_output() || !self.agents.outgoing.is_empty()
    }

    /// Gives each ready QP its turn. An ACK goes last, where it can end a GSO batch.
    pub(super) fn transmit(&mut self, with_acks: bool) {
        let Self {
            qps,
            resources,
            cm,
            agents,
            network:
                Some(Network {
                    link,
                    inlets,
                    member,
                    ..
                }),
            ..
        } = self
        else {
            return;
        };
        resources.outbox.senders.addresses.refresh();
        for _ in 0..TURN_OUTBOXES {
            management::transmit(cm, agents, resources);
            qps.transmit(resources);
            if resources.tap.is_some() {
                resources.send_what_waited();
            }
            if with_acks {
                qps.acknowledge(resources);
            }
            let is_more = qps.is_ready() || resources.outbox.room() == 0;
            resources.outlets.flush(member, inlets);
            resources.counters[Counter::SentBytes as usize] +=
                link.send(&mut resources.outbox) as u64;
            if !resources.outbox.errors.is_empty() {
                resources.take_send_errors();
            }
            if !is_more || !resources.outbox.is_empty() {
                break;
            }
        }
        self.show();
    }

    /// When a turn is next needed, if no datagram or news comes.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let (now, network) = (self.resources.now, self.network.as_ref()?);
        if self.resources.outlets.need_flush() || network.inlets.have_input() {
            return Some(now);
        }
        if !self.resources.outbox.is_empty() {
            return Some(now + FULL_SOCKET_PAUSE);
        }
        if self.qps.is_ready() || self.qps.owe_acks() || self.has_mads() {
            return Some(now);
        }
        let deadlines = [
            self.qps.deadline(),
            network.member.deadline(),
            self.cm.deadline(),
            self.agents.deadline(),
            self.resources.tap.as_ref().and_then(|tap| tap.deadline()),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Call it before sleeping, and then look at the deadline.
    pub(super) fn request_bells(&self) {
        self.network
            .iter()
            .for_each(|network| network.inlets.request_bells());
    }

    pub(super) fn owes_peers(&self) -> bool {
        !self.resources.outbox.is_empty() || self.qps.owe_acks() || self.has_mads()
    }

    /// Sends the ACKs that we owe and what was posted, as a process may exit next.
    pub(super) fn drain(&mut self) {
        const MOST_TURNS: usize = 16;
        let give_up = self.resources.now + LINGER;
        for turn in 0.. {
            self.transmit(true);
            let is_done = !self.owes_peers() && (!self.qps.is_ready() || turn >= MOST_TURNS);
            if is_done || Instant::now() > give_up {
                return;
            }
            if !self.resources.outbox.is_empty() {
                std::thread::sleep(FULL_SOCKET_PAUSE);
            }
        }
    }

    /// Takes in what a NIC would have by now. A DREQ, which comes another way, may have overtaken it.
    pub(super) fn catch_up(&mut self) {
        const MOST_TURNS: usize = 16;
        (0..MOST_TURNS).find(|_| self.receive(false) == Input::None);
    }
}
