//! A lane as its driver sees it: joining the network, the time, and sending.
//!
//! The program's calls are in `verbs`, and arriving packets in `arrival`.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rxe_rs_link::{
    Built, Capture, Counters, Egress, Faults, OtherHosts, OutgoingPacket, PeerId, RingReader, Site,
    Slot, Tap,
};
use rxe_rs_memory::{Exposure, Invitation, Regions};
use rxe_rs_os::{Awaited, Lock, ReadyList};
use rxe_rs_packet::mad::QP1;
use rxe_rs_packet::{Gid, Qpn};
use rxe_rs_settings::Direction::{In, Out};
use rxe_rs_transport::{Instant, Path, QueuePair};

use crate::grants::Grants;

use crate::held::Held;
use crate::neighbours::FetchInvitation;
use crate::observers::Observers;
use crate::qps::Qps;
use crate::resources::Resources;

/// What the latest request says of the near future.
#[derive(Default)]
pub enum LastPacket {
    /// The packet asked for no ACK, so its sender has more to send.
    Unfinished,
    /// The packet ended a WRITE that makes no completion.
    Write,
    #[default]
    Other,
}

pub struct Lane {
    pub(crate) qps: Qps,
    pub(crate) resources: Resources,
    pub(crate) groups: FxHashMap<Gid, Vec<Qpn>>,
    pub(crate) held: Held,
    pub(crate) grants: Grants,
    pub(crate) socket_buffer: usize,
    /// The bytes that `held` may take, which is the largest buffer that credit has been given for.
    pub(crate) most_held: usize,
    pub(crate) last_packet: LastPacket,
    pub(crate) has_urgent_post: bool,
}

impl Lane {
    pub fn new(
        link: Egress,
        regions: Arc<Lock<Regions>>,
        observers: Observers,
        now: Instant,
    ) -> Self {
        Self {
            qps: Qps::default(),
            resources: Resources::new(link, regions, observers, now),
            groups: FxHashMap::default(),
            held: Held::default(),
            grants: Grants::default(),
            socket_buffer: 0,
            most_held: 0,
            last_packet: LastPacket::Other,
            has_urgent_post: false,
        }
    }

    /// Gives the lane its slot, so it can make QPs. `secret` hides the order of their numbers.
    pub fn start(&mut self, slot: Slot, secret: [u32; 4], socket_buffer: usize) {
        self.resources.link.open(socket_buffer);
        self.resources.slot = Some(slot);
        self.qps.number_from(slot, secret);
        (self.socket_buffer, self.most_held) = (socket_buffer, socket_buffer);
    }

    /// Allows direct access in both directions between this lane and its neighbours.
    pub fn expose(&mut self, exposure: &Arc<Exposure>, faults: &Faults) {
        if self.resources.regions.table().expose(exposure) {
            faults.share_quota(Arc::<Exposure>::downgrade(exposure));
        }
        self.resources.neighbours.exposure = Some(exposure.clone());
    }

    /// Lets the lane reach a neighbour by a ring, and by direct access too if there is an invitation.
    pub fn meet(
        &mut self,
        slot: Slot,
        reader: Box<dyn RingReader>,
        invitation: Option<Invitation>,
    ) {
        (self.resources.neighbours).meet(reader.id(), Site::here(slot), invitation);
        self.resources.link.allow_ring(slot, Some(reader));
    }

    /// Lets the lane reach those of a cluster's other hosts, each of which it meets when it needs to.
    pub fn join_cluster(&mut self, others: OtherHosts, fetch_invitation: FetchInvitation) {
        self.resources.link.allow_other_hosts(others);
        self.resources.neighbours.fetch_invitation = Some(fetch_invitation);
    }

    pub fn note_departure(&mut self, neighbour: PeerId) {
        self.resources.link.close_ring(neighbour);
        self.resources.neighbours.note_departure(neighbour);
    }

    /// Starts to record arriving and leaving packets, each through its own handle to the capture.
    pub fn start_capture(&mut self, [arriving, leaving]: [Option<Capture>; 2]) {
        self.resources.observers.inbound = Tap::new(arriving, In);
        self.resources.observers.outbound = Tap::new(leaving, Out);
    }

    /// Makes the lane obey the faults as they now are. Call it whenever they have changed, and
    /// transmit next, as it may have released requests.
    pub fn follow_faults(&mut self, faults: &Arc<Faults>) {
        self.resources.observers.inbound.follow(faults, In);
        self.resources.observers.outbound.follow(faults, Out);
        self.resources.follow_holds(faults, &mut self.qps);
    }

    #[inline]
    pub fn now(&self) -> Instant {
        self.resources.now
    }

    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        self.resources.now = now;
    }

    #[inline]
    pub fn egress(&mut self) -> &mut Egress {
        &mut self.resources.link
    }

    #[inline]
    pub fn counters(&mut self) -> &mut Counters {
        &mut self.resources.counters
    }

    /// For how long packets have gone on moving after the last one that was lost, if any was.
    pub fn traffic_after_loss(&self) -> Option<Duration> {
        let own = &self.resources;
        Some(own.last_traffic - own.counters.last_loss()?)
    }

    /// How many completions the lane has made, and how many of those were of receives.
    #[inline]
    pub fn completions_made(&self) -> (u64, u64) {
        (self.resources.completed, self.resources.messages)
    }

    /// The list of the events that a thread raises inside its own wait, which no descriptor shows.
    pub fn ready_list(&self) -> Arc<ReadyList> {
        self.resources.waiter.ready.clone()
    }

    /// Says what the thread that now drives the lane is waiting on.
    #[inline]
    pub fn set_awaited(&mut self, awaited: Option<Awaited>) {
        self.resources.waiter.awaited = awaited;
    }

    /// Whether a request has been posted, since the last call, that must not wait for later ones: it
    /// goes to a neighbour's ring, or the program will soon wait for it.
    #[inline]
    pub fn take_urgent_post(&mut self) -> bool {
        std::mem::take(&mut self.has_urgent_post)
    }

    /// Gives a QP an input, if it exists.
    #[inline]
    pub(crate) fn with_qp<R>(
        &mut self,
        qpn: Qpn,
        input: impl FnOnce(&mut QueuePair, &mut Resources) -> R,
    ) -> Option<R> {
        self.qps.with(qpn, &mut self.resources, input)
    }

    /// Queues the ACKs that are owed.
    #[inline]
    pub fn acknowledge(&mut self) {
        self.resources.link.admit_acks();
        if self.qps.owe_acks() {
            self.qps.acknowledge(&mut self.resources);
        }
    }

    /// Queues a packet from QP1. The caller must have seen that the egress has room.
    pub fn send_mad(&mut self, path: &Path, dest_qp: Qpn, bytes: &[u8]) {
        let packet = OutgoingPacket::single(path, (QP1, dest_qp), bytes.len());
        // Only building a packet can fail, and this one is built already.
        let _ = self.resources.push(packet, |_| Built(bytes, 1));
    }

    /// Sends the ACKs that are owed, and lets the program see the messages that they answer. Then it
    /// gives each ready QP its turn, and sends that too. `send` empties the egress as far as it can.
    #[inline]
    pub fn transmit(&mut self, mut send: impl FnMut(&mut Egress, &mut Counters, Instant)) {
        self.resources.link.refresh_addresses();
        let mut has_left_all = |lane: &mut Self| {
            lane.acknowledge();
            let own = &mut lane.resources;
            send(&mut own.link, &mut own.counters, own.now);
            let has_left_all = !own.link.has_datagrams();
            // The program may exit as soon as it sees a receive complete, so the ACK must have left.
            if has_left_all && !own.withheld.is_empty() {
                lane.qps.publish(None, own);
            }
            has_left_all
        };
        // Further data would keep a full socket from ever taking the ACKs that completions wait for.
        if self.resources.withheld.is_empty() || has_left_all(self) {
            let own = &mut self.resources;
            self.qps.transmit(own);
            (own.observers.outbound).push_delayed(&mut own.link, &mut own.counters, own.now);
            has_left_all(self);
        }
    }

    /// Whether any QP waits for its turn to send.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.qps.is_ready()
    }

    /// Whether any QP waits for room in the window that it shares.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.qps.is_congested()
    }

    /// Whether anything that a peer or the program waits for has not left.
    #[inline]
    pub fn owes_peers(&self) -> bool {
        self.resources.link.has_unsent()
            || self.qps.owe_acks()
            || !self.resources.withheld.is_empty()
    }

    /// Whether [`Self::transmit`] may have anything to do.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.is_ready()
            || self.is_congested()
            || self.owes_peers()
            || self.resources.observers.deadline().is_some()
    }

    /// Whether any call may give the lane a new deadline, as the adversary's delays and a
    /// moderated CQ do.
    #[inline]
    pub fn may_have_new_deadline(&self) -> bool {
        self.resources.observers.adversary.is_some() || !self.resources.moderated.is_empty()
    }

    /// Makes [`Self::deadline`] exact, so that a thread which sleeps until then is not woken in vain.
    pub fn drop_early_timers(&mut self) {
        self.qps.drop_early_timers();
    }

    /// When the lane next has work, if no packet arrives.
    pub fn deadline(&self) -> Option<Instant> {
        let Resources {
            now,
            link,
            observers,
            moderated,
            ..
        } = &self.resources;
        // While the socket is full, a QP that is ready must wait for it too.
        let is_ready = (self.is_ready() || self.qps.owe_acks()) && !link.has_datagrams();
        let timers = [
            self.qps.deadline(),
            self.held.deadline(),
            self.resources.neighbours.sweep_at,
            observers.deadline(),
            moderated.iter().map(|wait| wait.0).min(),
        ];
        let sending = [is_ready.then_some(*now), link.deadline(*now)];
        timers.into_iter().chain(sending).flatten().min()
    }
}
