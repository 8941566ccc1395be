//! A queue pair: its state, and the way from each input to its service's state machine.

use std::time::{Duration, Instant};

use rxe_rs_packet::{Envelope, Gid, Key, Operation, Packet, Psn, Service};

use crate::flow::Congestion;
use crate::inbound::{Inbound, report_drop};
use crate::rc::{Requester, Responder};
use crate::send_queue::{SendQueue, psn};
use crate::unreliable::Unreliable;
use crate::{
    AttributeMask, Attributes, Backlog, Counter, Host, Incident, Mismatch, ModifyError, PostError,
    QpEvent, QpSpec, Refusal, Route, SendRequest, Sge, SrqId, State, Status, Wait,
};

/// The least time between two CNPs of one QP.
const NOTICE_INTERVAL: Duration = Duration::from_micros(50);

#[derive(Debug)]
pub struct QueuePair {
    spec: QpSpec,
    attributes: Attributes,
    send_queue: SendQueue,
    inbound: Inbound,
    requester: Requester,
    responder: Responder,
    unreliable: Unreliable,
    requests_heard: u64,
    notice_sent_at: Option<Instant>,
}

impl QueuePair {
    pub fn new(spec: QpSpec) -> Self {
        Self {
            attributes: Attributes {
                mtu: spec.port_mtu,
                ..Attributes::default()
            },
            send_queue: SendQueue::new(&spec),
            inbound: Inbound::new(&spec),
            requester: Requester::default(),
            responder: Responder::default(),
            unreliable: Unreliable::default(),
            requests_heard: 0,
            notice_sent_at: None,
            spec,
        }
    }

    pub fn spec(&self) -> &QpSpec {
        &self.spec
    }

    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// The sends and the receives of its own that have not completed.
    pub fn pending(&self) -> (usize, usize) {
        (self.send_queue.unfinished().len(), self.inbound.queue.len())
    }

    pub fn waits_for(&self) -> Option<Wait> {
        let (sends, receives) = self.pending();
        if sends == 0 {
            let is_open = !matches!(
                self.attributes.state,
                State::Reset | State::Init | State::Error
            );
            return (is_open && (receives != 0 || self.spec.srq.is_some()))
                .then_some(Wait::Message);
        }
        Some(
            self.requester
                .waits_for()
                .unwrap_or(match self.attributes.state {
                    State::SendDrain => Wait::Resumption,
                    _ if self.unreliable.paused_until.is_some() => Wait::Credit,
                    _ => Wait::Window,
                }),
        )
    }

    /// For UC: the PSNs of the next packet to leave and to come, and how often some were missing.
    pub fn unreliable_place(&self) -> (Psn, Psn, u64) {
        let oldest = self.send_queue.get(0);
        let next = oldest.map_or(self.send_queue.next_sequence, |wqe| wqe.first);
        (psn(next), self.unreliable.expected, self.unreliable.gaps)
    }

    /// Whether one of those has a buffer with this key.
    pub fn uses(&self, key: Key) -> bool {
        let mut sges = self
            .send_queue
            .unfinished()
            .flat_map(|wqe| self.send_queue.buffers(wqe).sges);
        sges.any(|sge| sge.key == key) || self.inbound.queue.uses(key)
    }

    /// How many request packets have come from the peer.
    pub fn requests_heard(&self) -> u64 {
        self.requests_heard
    }

    /// An RC QP needs its route before it sends.
    pub fn set_route(&mut self, route: Route, has_local_peer: bool) {
        self.requester.set_route(route, has_local_peer);
        self.responder.set_route(route);
    }

    pub fn modify(
        &mut self,
        new: &Attributes,
        mask: AttributeMask,
        host: &mut impl Host,
    ) -> Result<(), ModifyError> {
        let changed = self.attributes.changed(self.spec.service, new, mask)?;
        match changed.state {
            State::Reset => self.reset(host),
            State::Error => self.abort(host),
            _ => self.attributes = changed,
        }
        if mask.contains(AttributeMask::RQ_PSN) {
            self.responder.expected = changed.receive_psn;
            self.unreliable.expected = changed.receive_psn;
        }
        if mask.contains(AttributeMask::SQ_PSN) {
            self.send_queue.next_sequence = changed.send_psn.get().into();
            self.requester.start_at(self.send_queue.next_sequence);
        }
        self.attributes.is_draining = changed.state == State::SendDrain;
        self.check_drained(host);
        Ok(())
    }

    /// Forgets all work, after sending the ACK that the peer is owed.
    pub fn reset(&mut self, host: &mut impl Host) {
        self.responder.drop_data();
        self.responder.forget_kept(host);
        self.hasten_ack();
        self.acknowledge(host);
        self.requester.stop(host);
        *self = Self::new(self.spec);
    }

    /// Moves to the error state for a reason outside the connection.
    pub fn abort(&mut self, host: &mut impl Host) {
        self.responder.drop_data();
        self.enter_error(host);
    }

    pub fn post_send(
        &mut self,
        request: &SendRequest,
        host: &mut impl Host,
    ) -> Result<(), PostError> {
        let state = self.attributes.state;
        if matches!(state, State::Reset | State::Init | State::ReadyToReceive) {
            return Err(PostError::NotReady(state));
        }
        if !request.action.suits(self.spec.service) {
            return Err(PostError::WrongService(self.spec.service));
        }
        self.send_queue.post(request, self.attributes.mtu, host)?;
        if matches!(state, State::SendError | State::Error) {
            self.flush(host);
        }
        Ok(())
    }

    /// Whether the program is likely to wait for the request that it has just posted.
    #[inline]
    pub fn is_newest_awaited(&self) -> bool {
        self.send_queue.newest().is_some_and(|wqe| wqe.is_awaited)
    }

    /// Makes sure that the send queue takes `count` more requests.
    pub fn reserve_sends(&mut self, count: usize, host: &impl Host) -> Result<(), PostError> {
        self.send_queue.reserve(count, host)
    }

    pub fn post_receive(
        &mut self,
        id: u64,
        sges: &[Sge],
        host: &mut impl Host,
    ) -> Result<(), PostError> {
        if self.attributes.state == State::Reset {
            return Err(PostError::NotReady(State::Reset));
        }
        self.inbound.post(id, sges)?;
        if self.attributes.state == State::Error {
            self.flush(host);
        }
        Ok(())
    }

    /// The SRQ that it last used, and whether a message is halfway into it.
    pub fn shared_queue(&self) -> Option<(SrqId, bool)> {
        Some((self.inbound.srq?, self.inbound.is_mid_message()))
    }

    /// Whether a message would find a receive request.
    pub fn has_receive(&self, host: &mut impl Host) -> bool {
        self.inbound.has_receive(host)
    }

    #[inline]
    fn mismatch(&self, packet: &Packet, source: Gid) -> Option<Mismatch> {
        let Self {
            spec, attributes, ..
        } = self;
        let is_for_other_end = spec.service == Service::Xrc
            && packet.opcode.operation.is_response() == spec.xrc_domain.is_some();
        Some(
            if matches!(attributes.state, State::Reset | State::Init | State::Error) {
                Mismatch::State(attributes.state)
            } else if packet.opcode.service != spec.service || is_for_other_end {
                Mismatch::Service
            } else if !packet.bth.in_default_partition() {
                Mismatch::Partition
            } else if spec.service != Service::Ud && source != attributes.path.destination {
                Mismatch::Source(source)
            } else {
                return None;
            },
        )
    }

    pub fn handle_packet(&mut self, packet: &Packet, envelope: &Envelope, host: &mut impl Host) {
        if packet.count != 1 && !self.takes_whole(packet, envelope) {
            return self.handle_singly(packet, envelope, host);
        }
        if let Some(cause) = self.mismatch(packet, envelope.source) {
            return report_drop(packet, Counter::Foreign, cause, host);
        }
        let Self {
            spec, attributes, ..
        } = self;
        let connected = spec.service != Service::Ud;
        if connected
            && attributes.state == State::ReadyToReceive
            && self.requests_heard == 0
            && !packet.opcode.operation.is_response()
        {
            host.raise(QpEvent::Established);
        }
        if packet.opcode.operation.is_response() {
            if let Err(status) =
                self.requester
                    .handle_response(packet, attributes, &mut self.send_queue, host)
            {
                self.fail_send(status, host);
            }
            return self.check_drained(host);
        }
        self.requests_heard += 1;
        self.requester.note_peers_request();
        self.handle_request(packet, envelope, host);
        if self.responder.has_kept() {
            self.handle_kept(envelope, host);
        }
    }

    /// Only a run that is next in order is taken in one step.
    fn takes_whole(&self, run: &Packet, envelope: &Envelope) -> bool {
        self.mismatch(run, envelope.source).is_none()
            && match run.opcode.operation.is_response() {
                true => self.requester.awaits_run(run, &self.send_queue),
                false => run.bth.psn() == self.responder.expected && !self.responder.has_kept(),
            }
    }

    #[cold]
    fn handle_singly(&mut self, run: &Packet, envelope: &Envelope, host: &mut impl Host) {
        run.split(|packet| self.handle_packet(packet, envelope, host));
    }

    #[cold]
    fn handle_kept(&mut self, envelope: &Envelope, host: &mut impl Host) {
        let before = self.responder.expected;
        while let Some(bytes) = self.responder.take_kept(host) {
            if let Ok(packet) = Packet::parse(&bytes) {
                self.handle_request(&packet, envelope, host);
            }
            self.responder.recycle(bytes, host);
        }
        if self.responder.expected != before {
            self.responder.report_next_gap(host);
        }
    }

    #[inline(always)]
    fn handle_request(&mut self, packet: &Packet, envelope: &Envelope, host: &mut impl Host) {
        let Self {
            spec,
            attributes,
            inbound,
            ..
        } = self;
        let outcome = match spec.service {
            Service::Rc | Service::Xrc => {
                self.responder
                    .handle_request(packet, spec.xrc_domain, attributes, inbound, host)
            }
            _ => self
                .unreliable
                .receive(packet, envelope, spec, attributes, inbound, host),
        };
        if let Err(refusal) = outcome {
            self.inbound.report(refusal, packet, host);
            self.fail_receive(refusal, host);
        }
    }

    /// The responder's next PSN and its message count.
    pub fn responder_place(&self) -> (Psn, u32) {
        (self.responder.expected, self.responder.msn)
    }

    /// Goes on from where another responder for this connection has got to.
    pub fn resume_responder(&mut self, place: (Psn, u32)) {
        (self.responder.expected, self.responder.msn) = place;
    }

    /// The requester has carried out its requests before this PSN itself.
    #[inline]
    pub fn skip_to(&mut self, next: Psn) {
        if self.responder.expected != next {
            self.responder.skip_to(next);
            self.inbound.abandon();
        }
    }

    fn is_reliably_connected_to(&self, peer: Gid) -> bool {
        self.spec.service.is_reliable()
            && !matches!(
                self.attributes.state,
                State::Reset | State::Init | State::Error
            )
            && peer == self.attributes.path.destination
    }

    /// Takes a packet that a switch has marked. Returns whether to send the peer a CNP.
    pub fn handle_mark(&mut self, packet: &Packet, source: Gid, host: &mut impl Host) -> bool {
        if !self.is_reliably_connected_to(source) {
            return false;
        }
        // It is our window that sets the pace of READ responses.
        if packet.opcode.operation == Operation::ReadResponse {
            self.requester.slow_down(Congestion::Mark, host);
        }
        let is_due = self
            .notice_sent_at
            .is_none_or(|at| host.now() >= at + NOTICE_INTERVAL);
        if is_due {
            self.notice_sent_at = Some(host.now());
        }
        is_due
    }

    /// Takes a CNP.
    pub fn handle_notice(&mut self, source: Gid, host: &mut impl Host) {
        if !self.is_reliably_connected_to(source) {
            return host.count(Counter::Foreign);
        }
        host.count(Counter::CnpReceived);
        self.requester.slow_down(Congestion::Mark, host);
    }

    /// Takes one turn at sending. [`Self::acknowledge`] sends ACKs, so that they can wait.
    pub fn transmit(&mut self, host: &mut impl Host) -> Backlog {
        if let Err(refusal) = self
            .responder
            .transmit(self.spec.service, &self.attributes, host)
        {
            host.report(Incident::Refused {
                operation: Operation::ReadRequest,
                domain: self.inbound.domain,
                remote: None,
                refusal,
            });
            self.fail_receive(refusal, host);
        }
        let Self {
            spec,
            attributes,
            send_queue,
            ..
        } = self;
        let requests = match (attributes.state, spec.service) {
            (State::ReadyToSend | State::SendDrain, Service::Rc | Service::Xrc) => {
                self.requester.transmit(spec, attributes, send_queue, host)
            }
            (State::ReadyToSend | State::SendDrain, _) => {
                self.unreliable.transmit(spec, attributes, send_queue, host)
            }
            _ => Ok(Backlog::None),
        };
        let requests = requests.unwrap_or_else(|status| {
            self.fail_send(status, host);
            Backlog::None
        });
        self.check_drained(host);
        if self.responder.owes_data() {
            Backlog::Ready
        } else {
            requests
        }
    }

    /// Whether some request is not yet sent.
    pub fn has_requests(&self) -> bool {
        self.requester.has_work(&self.send_queue)
    }

    /// Whether a packet is to be sent again to draw an ACK, which needs no room in the window.
    pub fn owes_probe(&self) -> bool {
        self.requester.owes_probe()
    }

    /// Whether READ or atomic responses wait for a turn.
    pub fn owes_data(&self) -> bool {
        self.responder.owes_data()
    }

    pub fn owes_acknowledgement(&self) -> bool {
        self.responder.owes_acknowledgement()
    }

    /// Whether an ACK may wait a few milliseconds, until [`Self::hasten_ack`].
    pub fn owes_late_ack(&self) -> bool {
        self.responder.owes_late_ack
    }

    pub fn hasten_ack(&mut self) {
        self.responder.hasten_ack();
    }

    /// Sends the latest ACK or NAK, unless READ responses must go first.
    pub fn acknowledge(&mut self, host: &mut impl Host) {
        self.responder
            .acknowledge(self.spec.service, &self.attributes, host);
    }

    /// When to call [`Self::handle_timer`].
    pub fn deadline(&self) -> Option<Instant> {
        self.unreliable.paused_until.or(self.requester.deadline())
    }

    pub fn handle_timer(&mut self, host: &mut impl Host) {
        self.unreliable
            .paused_until
            .take_if(|until| *until <= host.now());
        if let Err(status) =
            self.requester
                .handle_timer(&self.attributes, &mut self.send_queue, host)
        {
            self.fail_send(status, host);
        }
        if let Some(wqe) = self.send_queue.get(0)
            && self
                .requester
                .has_just_stalled(&self.attributes, host.now())
        {
            host.report(Incident::Stalled {
                id: wqe.id,
                action: wqe.action,
                lacks_receive: matches!(self.waits_for(), Some(Wait::Receive(_))),
                answers: self.requester.answers,
            });
        }
        self.check_drained(host);
    }

    fn check_drained(&mut self, host: &mut impl Host) {
        if self.attributes.is_draining
            && !self.requester.is_busy(&self.send_queue)
            && !self.unreliable.is_mid_message()
        {
            self.attributes.is_draining = false;
            if self.attributes.notifies_drained && self.attributes.state == State::SendDrain {
                host.raise(QpEvent::Drained);
            }
        }
    }

    #[cold]
    fn fail_send(&mut self, status: Status, host: &mut impl Host) {
        if let Some(wqe) = self.send_queue.get(0) {
            host.report(Incident::SendFailed {
                id: wqe.id,
                action: wqe.action,
                len: wqe.len,
                sges: self.send_queue.buffers(wqe).sges.into(),
                status,
                answers: self.requester.answers,
                later: self.pending().0 - 1,
            });
        }
        self.send_queue.finish(status, host);
        if self.spec.service.is_reliable() {
            self.enter_error(host);
        } else {
            self.attributes.state = State::SendError;
            self.flush(host);
        }
    }

    fn fail_receive(&mut self, refusal: Refusal, host: &mut impl Host) {
        match refusal {
            Refusal::InvalidRequest(_) => host.raise(QpEvent::InvalidRequest),
            Refusal::Access => host.raise(QpEvent::AccessViolation),
            // A completion has told the program.
            Refusal::Receive(_) | Refusal::NoReceive => {}
        }
        self.enter_error(host);
    }

    /// In SQE, only the sends.
    fn flush(&mut self, host: &mut impl Host) {
        let (mut count, receives) = self.pending();
        self.send_queue.flush(host);
        if self.attributes.state == State::Error {
            count += receives;
            self.inbound.flush(host);
        }
        if count != 0 {
            host.report(Incident::Flushed(count));
        }
    }

    /// The responder keeps the answers that it owes.
    fn enter_error(&mut self, host: &mut impl Host) {
        if std::mem::replace(&mut self.attributes.state, State::Error) == State::Error {
            return;
        }
        self.requester.finish_answered(&mut self.send_queue, host);
        self.requester.stop(host);
        self.responder.forget_kept(host);
        self.unreliable = Unreliable::default();
        self.flush(host);
        if self.spec.srq.is_some() {
            host.raise(QpEvent::LastWqeReached);
        }
    }
}
