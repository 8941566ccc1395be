//! A lane joined to its link: what has arrived goes in, and what is ready goes out.

use std::time::Instant;

use rxe_rs_lane::{LATE_ACK, Lane};
use rxe_rs_link::{Carrier, Egress, Link, OwnRow, Slot};
use rxe_rs_packet::Envelope;
use rxe_rs_transport::Counter;

use crate::ingress::{Dispatch, Ingress};
use crate::policy::{Found, Input};

/// The most outboxes that one call fills, so that it soon looks at what has arrived. Four times
/// as many were a few percent faster, but the lock and the ACKs waited that much longer.
const OUTBOXES_AT_ONCE: usize = 3;

/// What a lane has once it has a slot on the UDP port.
pub struct Attachment {
    pub carrier: Carrier,
    pub dispatch: Dispatch,
    /// Missing where no directory can be written.
    pub row: Option<OwnRow>,
}

pub struct Engine {
    pub lane: Lane<Egress>,
    pub attachment: Option<Attachment>,
}

impl Engine {
    #[inline]
    pub fn now(&self) -> Instant {
        self.lane.resources.ledger.now
    }

    #[inline]
    pub fn read_clock(&mut self) {
        self.lane.resources.ledger.now = Instant::now();
    }

    #[inline]
    pub fn egress(&mut self) -> &mut Egress {
        &mut self.lane.resources.link
    }

    pub fn slot(&self) -> Option<Slot> {
        Some(self.attachment.as_ref()?.dispatch.slot)
    }

    /// Takes in what has arrived and what is due.
    pub fn receive(&mut self, is_spinning: bool) -> Input {
        const STREAM_PACKETS: u64 = 8;
        let Self {
            lane,
            attachment: Some(Attachment {
                carrier, dispatch, ..
            }),
        } = self
        else {
            return Input::None;
        };
        let before = lane.resources.ledger.get(Counter::Received);
        lane.resources.link.refresh_addresses();
        let had_packets = carrier.receive(is_spinning, &mut Ingress { lane, dispatch });
        if !lane.handle_timers() && !had_packets {
            return Input::None;
        }
        let received = lane.resources.ledger.get(Counter::Received) - before;
        let is_stream = received >= STREAM_PACKETS || std::mem::take(&mut lane.expects_more);
        self.publish();
        if is_stream {
            Input::Stream
        } else {
            Input::Some
        }
    }

    /// As [`Self::receive`], with all that the policy needs. `is_writable` if peers may write to us.
    #[inline]
    pub(crate) fn look(&mut self, is_spinning: bool, is_writable: bool) -> Found {
        let (completed, messages) = (self.lane.resources.completed, self.lane.resources.messages);
        let writes = self.lane.writes;
        let input = self.receive(is_spinning);
        let (is_local, Lane { qps, resources, .. }) = (self.is_local(), &self.lane);
        Found {
            input,
            has_completed: resources.completed != completed,
            messages: if is_local {
                0
            } else {
                resources.messages - messages
            },
            has_write: self.lane.writes != writes,
            owes_acks: qps.owe_acks(),
            is_busy: qps.is_ready() || qps.is_congested(),
            // A neighbour's WRITEs mostly need no link.
            expects_writes: self.lane.writes != 0 || is_writable && !is_local,
        }
    }

    /// Whether the last packet came by the same-host link.
    #[inline]
    fn is_local(&self) -> bool {
        (self.attachment.as_ref()).is_some_and(|it| it.carrier.is_local())
    }

    /// After this, a ring's next record rings its doorbell. Returns whether one has records already.
    pub(crate) fn request_wakes(&self) -> bool {
        self.attachment
            .as_ref()
            .is_some_and(|Attachment { carrier, .. }| {
                carrier.inlets.request_wakes();
                carrier.inlets.have_input()
            })
    }

    /// Takes in what a NIC would have by now.
    pub fn catch_up(&mut self) {
        const MOST_ROUNDS: usize = 16;
        (0..MOST_ROUNDS).find(|_| self.receive(false) == Input::None);
    }

    /// Takes a packet that another process's socket has received for us.
    pub fn admit_forwarded(&mut self, envelope: Envelope, packet: &[u8]) {
        if let Self {
            lane,
            attachment: Some(Attachment {
                carrier, dispatch, ..
            }),
        } = self
        {
            carrier.admit_forwarded(envelope, packet, &mut Ingress { lane, dispatch });
        }
    }

    /// Shows the counters and peers to other processes.
    #[inline]
    pub fn publish(&mut self) {
        if let Some(Attachment { row: Some(row), .. }) = &self.attachment {
            let resources = &mut self.lane.resources;
            row.show_counts(&mut resources.ledger);
            if let Some(hosts) = resources.take_changed_hosts() {
                row.show_peers(hosts);
            }
        }
    }

    /// Whether [`Self::transmit`] may have anything to do, ACKs aside.
    #[inline]
    pub fn has_output(&self) -> bool {
        let Lane { qps, resources, .. } = &self.lane;
        qps.is_ready() || qps.is_congested() || resources.link.needs_send()
    }

    /// Gives each ready QP its turn, and sends.
    pub fn transmit(&mut self, with_acks: bool) {
        let Self {
            lane,
            attachment: Some(Attachment { carrier, .. }),
        } = self
        else {
            return;
        };
        lane.resources.link.refresh_addresses();
        // A neighbour sees each record at once, and so takes the ACK while we build the answer.
        if with_acks && carrier.is_local() && lane.qps.owe_acks() {
            lane.acknowledge();
        }
        for _ in 0..OUTBOXES_AT_ONCE {
            lane.transmit();
            lane.resources
                .link
                .release_delayed(&mut lane.resources.ledger);
            if with_acks {
                lane.acknowledge();
            }
            let (egress, ledger) = (&mut lane.resources.link, &mut lane.resources.ledger);
            let is_more = lane.qps.is_ready() || egress.room() == 0;
            carrier.send(egress, ledger);
            if !is_more || egress.has_datagrams() {
                break;
            }
        }
        self.publish();
    }

    /// Whether anything that a peer waits for has not left.
    pub fn owes_peers(&self) -> bool {
        self.lane.resources.link.has_datagrams() || self.lane.qps.owe_acks()
    }

    /// When there is next work, if no datagram comes and no doorbell rings.
    pub fn deadline(&self, with_acks: bool) -> Option<Instant> {
        let (now, Lane { qps, resources, .. }) = (self.now(), &self.lane);
        let to_receive = self.attachment.as_ref()?.carrier.deadline(now);
        // While the socket is full, a QP that is ready must wait for it too.
        let is_ready =
            (qps.is_ready() || with_acks && qps.owe_acks()) && !resources.link.has_datagrams();
        let deadlines = [
            is_ready.then_some(now),
            to_receive,
            resources.link.deadline(now),
            self.lane.deadline(),
            qps.owe_late_acks().then(|| now + LATE_ACK),
        ];
        deadlines.into_iter().flatten().min()
    }
}
