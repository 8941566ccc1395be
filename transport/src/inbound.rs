//! Places arriving SENDs, WRITEs and datagrams in memory, and completes their receive requests.

use rxe_rs_packet::infiniband::{self, Subnet};
use rxe_rs_packet::{
    AtomicEth, Envelope, GRH_LEN, Ieth, ImmDt, Key, Operation, Packet, Qpn, Reth, Service, XrcEth,
    hint,
};

use crate::memory::Buffers;
use crate::receive_queue::Receive;
use crate::{
    Access, Attributes, Completion, CompletionKind, Counter, CqId, Domain, Flaw, Host, Incident,
    Memory, Mismatch, PostError, QpSpec, ReceiveQueue, Refusal, Sge, SrqId, Status, XrcQueue,
    limits,
};

#[derive(Clone, Copy, Debug)]
enum Message {
    Send { len: u32 },
    Write { rest: Sge, len: u32 },
}

#[derive(Debug)]
pub(crate) struct Inbound {
    /// These three follow each request of an XRC target.
    pub domain: Domain,
    cq: Option<CqId>,
    pub srq: Option<SrqId>,
    takes_posts: bool,
    pub queue: ReceiveQueue,
    receive: Receive,
    /// The message whose later packets are still to come.
    message: Option<Message>,
}

fn range_of(reth: &Reth) -> Sge {
    Sge {
        address: reth.address.get(),
        len: reth.len.get(),
        key: Key(reth.rkey.get()),
    }
}

/// The remote range of a READ or WRITE, once the QP and the region both allow `access`.
#[inline(always)]
pub(crate) fn admit(
    packet: &Packet,
    access: Access,
    attributes: &Attributes,
    domain: Domain,
    memory: &impl Memory,
) -> Result<Sge, Refusal> {
    let range = packet
        .get()
        .map(range_of)
        .ok_or(Refusal::InvalidRequest(Flaw::Framing))?;
    if range.len > limits::MESSAGE_BYTES {
        return Err(Refusal::InvalidRequest(Flaw::Framing));
    }
    if !attributes.access.contains(access) {
        return Err(Refusal::Access);
    }
    if range.len != 0 {
        memory
            .check(domain, range, access)
            .map_err(|_| Refusal::Access)?;
    }
    Ok(range)
}

pub(crate) fn named_queue(packet: &Packet, xrc_domain: u32, host: &impl Host) -> Option<XrcQueue> {
    host.xrc_queue(xrc_domain, packet.get::<XrcEth>()?.srq.get() & 0xff_ffff)
}

fn invalidated_key(packet: &Packet) -> Option<Key> {
    packet.get::<Ieth>().map(|eth| Key(eth.rkey.get()))
}

/// What a datagram's completion says of its origin.
#[derive(Clone, Copy)]
struct Sender {
    qpn: Qpn,
    lid: u16,
    has_grh: bool,
    is_ipv4: bool,
}

impl Inbound {
    pub fn new(spec: &QpSpec) -> Self {
        Self {
            takes_posts: spec.srq.is_none() && spec.service != Service::Xrc,
            domain: spec.domain(),
            cq: spec.receive_cq,
            srq: spec.srq,
            queue: ReceiveQueue::new(
                spec.domain(),
                spec.capacity.receives,
                spec.capacity.receive_sges,
            ),
            receive: Receive::default(),
            message: None,
        }
    }

    pub fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        if self.takes_posts {
            self.queue.post(id, sges)
        } else {
            Err(PostError::NoQueue)
        }
    }

    /// Turns to the SRQ that an XRC request names. A message keeps to one.
    pub fn aim(
        &mut self,
        packet: &Packet,
        xrc_domain: u32,
        host: &impl Host,
    ) -> Result<(), Refusal> {
        let queue = named_queue(packet, xrc_domain, host)
            .filter(|queue| !self.is_mid_message() || self.srq == Some(queue.srq))
            .ok_or(Refusal::InvalidRequest(Flaw::NoSuchSrq(
                packet.get::<XrcEth>().map_or(0, |eth| eth.srq.get()),
            )))?;
        (self.srq, self.cq, self.domain.pd) = (Some(queue.srq), Some(queue.cq), queue.pd);
        Ok(())
    }

    pub fn is_mid_message(&self) -> bool {
        self.message.is_some()
    }

    /// Forgets a partial message. Its receive request serves the next one.
    pub fn abandon(&mut self) {
        self.message = None;
    }

    pub fn has_receive(&self, host: &mut impl Host) -> bool {
        let queue = self.srq.map_or(&self.queue, |srq| &*host.shared_queue(srq));
        self.receive.id.is_some() || !queue.is_empty()
    }

    /// Takes the next packet of a SEND or WRITE. After `NoReceive` it can be offered again.
    pub fn place(
        &mut self,
        packet: &Packet,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<(), Refusal> {
        let position = packet.opcode.position;
        let size = packet.payload.len();
        let full = attributes.mtu.bytes() * usize::from(packet.count);
        if size > full || size < full && !position.ends() {
            return Err(Refusal::InvalidRequest(Flaw::PayloadLen(size)));
        }
        let message = match (packet.opcode.operation, position.starts(), self.message) {
            (Operation::Send, true, None) => Message::Send { len: 0 },
            (Operation::Write, true, None) => {
                let rest = admit(
                    packet,
                    Access::REMOTE_WRITE,
                    attributes,
                    self.domain,
                    host.memory(),
                )?;
                Message::Write {
                    rest,
                    len: rest.len,
                }
            }
            (Operation::Send, false, Some(message @ Message::Send { .. }))
            | (Operation::Write, false, Some(message @ Message::Write { .. })) => message,
            _ => return Err(Refusal::InvalidRequest(Flaw::Framing)),
        };
        let message = match message {
            Message::Send { len } => {
                self.claim_receive(host)?;
                let len = self.fill(len, packet.payload, host)?;
                if let Some(key) = invalidated_key(packet) {
                    let invalidated = host.memory_mut().invalidate(self.domain, key);
                    invalidated.map_err(|_| self.fail(Status::WindowBind, host))?;
                }
                if position.ends() {
                    self.deliver(CompletionKind::Receive, len, packet, None, host);
                }
                Message::Send { len }
            }
            Message::Write { mut rest, len } => {
                let piece = rest.take(size as u32);
                if piece.len as usize != size || position.ends() != (rest.len == 0) {
                    return Err(Refusal::InvalidRequest(Flaw::Framing));
                }
                let notifies = packet.get::<ImmDt>().is_some();
                if notifies {
                    self.claim_receive(host)?;
                }
                if size != 0 {
                    let written = host.memory().write(
                        self.domain,
                        piece,
                        Access::REMOTE_WRITE,
                        packet.payload,
                    );
                    written.map_err(|_| Refusal::Access)?;
                }
                if notifies {
                    self.deliver(
                        CompletionKind::ReceiveWriteImmediate,
                        len,
                        packet,
                        None,
                        host,
                    );
                }
                Message::Write { rest, len }
            }
        };
        self.message = (!position.ends()).then_some(message);
        Ok(())
    }

    /// Gives the host the facts, unless a receive request has done so.
    #[cold]
    pub fn report(&self, refusal: Refusal, packet: &Packet, host: &mut impl Host) {
        let of_atomic = |eth: &AtomicEth| Sge {
            address: eth.address.get(),
            len: size_of::<u64>() as u32,
            key: Key(eth.rkey.get()),
        };
        if !matches!(refusal, Refusal::Receive(status) if status != Status::LocalAccess) {
            host.report(Incident::Refused {
                operation: packet.opcode.operation,
                domain: self.domain,
                remote: packet
                    .get::<Reth>()
                    .map(range_of)
                    .or(packet.get().map(of_atomic)),
                refusal,
            });
        }
    }

    /// A WRITE with immediate data that has no access says so in the receive request that it
    /// would have taken, if there is one.
    pub fn blame_receive(
        &mut self,
        refusal: Refusal,
        packet: &Packet,
        host: &mut impl Host,
    ) -> Refusal {
        let notifies = packet.get::<ImmDt>().is_some();
        if refusal == Refusal::Access && notifies && self.claim_receive(host).is_ok() {
            self.fail(Status::LocalAccess, host)
        } else {
            refusal
        }
    }

    pub fn place_datagram(
        &mut self,
        packet: &Packet,
        envelope: &Envelope,
        source_qp: Qpn,
        subnet: Option<Subnet>,
        host: &mut impl Host,
    ) -> Result<(), Refusal> {
        self.claim_receive(host)?;
        let needed = (GRH_LEN + packet.payload.len()) as u64;
        if self.receive.buffers().len() < needed {
            return Err(self.fail_for(Status::LocalLength, needed, host));
        }
        let has_grh = subnet.is_none() || packet.bth.hint() & hint::HAS_NO_GRH == 0;
        let grh = match subnet {
            None => envelope.grh(packet.wire_len()),
            Some(_) if has_grh => infiniband::grh(envelope, packet.wire_len()),
            Some(_) => [0; GRH_LEN],
        };
        let len = self.fill(0, &grh, host)?;
        let len = self.fill(len, packet.payload, host)?;
        let sender = Sender {
            qpn: source_qp,
            lid: subnet.map_or(0, |subnet| subnet.lid_towards(envelope.source)),
            has_grh,
            is_ipv4: subnet.is_none() && envelope.source.is_ipv4(),
        };
        self.deliver(CompletionKind::Receive, len, packet, Some(sender), host);
        Ok(())
    }

    /// Completes the request in use and the QP's own queue. An SRQ keeps its requests.
    pub fn flush(&mut self, host: &mut impl Host) {
        self.message = None;
        self.fail(Status::Flushed, host);
        while !self.queue.is_empty() {
            self.queue.take(&mut self.receive);
            self.fail(Status::Flushed, host);
        }
    }

    fn claim_receive(&mut self, host: &mut impl Host) -> Result<(), Refusal> {
        if self.receive.id.is_none() {
            let queue = self
                .srq
                .map_or(&mut self.queue, |srq| host.shared_queue(srq));
            queue.take(&mut self.receive);
        }
        self.receive.id.map(drop).ok_or(Refusal::NoReceive)
    }

    /// Appends to the `len` bytes that the receive request holds, and returns the new length.
    fn fill(&mut self, len: u32, bytes: &[u8], host: &mut impl Host) -> Result<u32, Refusal> {
        let buffers = self.receive.buffers();
        let total = u64::from(len) + bytes.len() as u64;
        if total > buffers.len().min(limits::MESSAGE_BYTES.into()) {
            return Err(self.fail_for(Status::LocalLength, total, host));
        }
        match buffers.scatter(host.memory(), len, bytes) {
            Ok(()) => Ok(total as u32),
            Err(_) => Err(self.fail(Status::LocalProtection, host)),
        }
    }

    fn deliver(
        &mut self,
        kind: CompletionKind,
        len: u32,
        packet: &Packet,
        sender: Option<Sender>,
        host: &mut impl Host,
    ) {
        if let Some((id, cq)) = self.receive.id.take().zip(self.cq) {
            let completion = Completion {
                len,
                immediate: packet.get::<ImmDt>().map(|immediate| immediate.value.get()),
                source_qp: sender.map(|it| it.qpn),
                is_ipv4: sender.is_some_and(|it| it.is_ipv4),
                has_grh: sender.is_some_and(|it| it.has_grh),
                source_lid: sender.map_or(0, |it| it.lid),
                invalidated: invalidated_key(packet),
                solicited: packet.bth.solicited(),
                ..Completion::new(id, self.domain.qpn, kind, Status::Success)
            };
            host.complete(cq, &completion);
        }
    }

    fn fail(&mut self, status: Status, host: &mut impl Host) -> Refusal {
        self.fail_for(status, 0, host)
    }

    #[cold]
    fn fail_for(&mut self, status: Status, needed: u64, host: &mut impl Host) -> Refusal {
        if let Some((id, cq)) = self.receive.id.take().zip(self.cq) {
            if status != Status::Flushed {
                let Buffers { domain, sges } = self.receive.buffers();
                host.report(Incident::ReceiveFailed {
                    id,
                    domain,
                    sges: sges.into(),
                    status,
                    needed,
                });
            }
            host.complete(
                cq,
                &Completion::new(id, self.domain.qpn, CompletionKind::Receive, status),
            );
        }
        Refusal::Receive(status)
    }
}

#[cold]
pub(crate) fn report_drop(
    packet: &Packet,
    counter: Counter,
    cause: Mismatch,
    host: &mut impl Host,
) {
    host.count(counter);
    host.report(Incident::Dropped {
        service: packet.opcode.service,
        operation: packet.opcode.operation,
        cause,
    });
}
