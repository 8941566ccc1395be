//! Places arriving SENDs, WRITEs and datagrams in memory, and completes their receive requests.

use rxe_rs_packet::{Envelope, GRH_LEN, ImmDt, Key, Operation, Packet, Qpn, Reth};

use crate::receive_queue::Receive;
use crate::{
    Access, Attributes, Completion, CompletionKind, CqId, Domain, Host, Memory, PostError, QpSpec,
    ReceiveQueue, Sge, SrqId, Status, limits,
};

/// Why a request was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    NoReceive,
    InvalidRequest,
    Access,
    /// The receive request was at fault, and has completed with this status.
    Receive(Status),
}

#[derive(Clone, Copy, Debug)]
enum Message {
    Send { len: u32 },
    Write { rest: Sge, len: u32 },
}

#[derive(Debug)]
pub(crate) struct Inbound {
    qpn: Qpn,
    domain: Domain,
    cq: CqId,
    srq: Option<SrqId>,
    queue: ReceiveQueue,
    receive: Receive,
    /// The message whose later packets are still to come.
    message: Option<Message>,
}

/// The remote range of a READ or WRITE, once the QP and the region both allow `access`.
pub(crate) fn admit(
    packet: &Packet,
    access: Access,
    attributes: &Attributes,
    domain: Domain,
    memory: &impl Memory,
) -> Result<Sge, Refusal> {
    let reth = packet.get::<Reth>().ok_or(Refusal::InvalidRequest)?;
    let range = Sge {
        address: reth.address.get(),
        len: reth.len.get(),
        key: Key(reth.rkey.get()),
    };
    if range.len > limits::MESSAGE_BYTES {
        return Err(Refusal::InvalidRequest);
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

impl Inbound {
    pub fn new(spec: &QpSpec) -> Self {
        Self {
            qpn: spec.qpn,
            domain: spec.domain,
            cq: spec.receive_cq,
            srq: spec.srq,
            queue: ReceiveQueue::new(
                spec.domain,
                spec.capacity.receives,
                spec.capacity.receive_sges,
            ),
            receive: Receive::default(),
            message: None,
        }
    }

    pub fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        match self.srq {
            Some(_) => Err(PostError::UsesSrq),
            None => self.queue.post(id, sges),
        }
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
        let (size, mtu) = (packet.payload.len(), attributes.mtu.bytes());
        if size > mtu || size < mtu && !position.ends() {
            return Err(Refusal::InvalidRequest);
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
            _ => return Err(Refusal::InvalidRequest),
        };
        let message = match message {
            Message::Send { len } => {
                self.claim_receive(host)?;
                let len = self.fill(len, packet.payload, host)?;
                if position.ends() {
                    self.deliver(CompletionKind::Receive, len, packet, None, host);
                }
                Message::Send { len }
            }
            Message::Write { mut rest, len } => {
                let piece = rest.take(size as u32);
                if piece.len as usize != size || position.ends() != (rest.len == 0) {
                    return Err(Refusal::InvalidRequest);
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

    pub fn place_datagram(
        &mut self,
        packet: &Packet,
        envelope: &Envelope,
        source_qp: Qpn,
        host: &mut impl Host,
    ) -> Result<(), Refusal> {
        self.claim_receive(host)?;
        if self.receive.buffers().len() < (GRH_LEN + packet.payload.len()) as u64 {
            return Err(self.fail(Status::LocalLength, host));
        }
        let len = self.fill(0, &envelope.grh(packet.wire_len()), host)?;
        let len = self.fill(len, packet.payload, host)?;
        self.deliver(CompletionKind::Receive, len, packet, Some(source_qp), host);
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
            return Err(self.fail(Status::LocalLength, host));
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
        source_qp: Option<Qpn>,
        host: &mut impl Host,
    ) {
        if let Some(id) = self.receive.id.take() {
            let completion = Completion {
                len,
                immediate: packet.get::<ImmDt>().map(|immediate| immediate.value.get()),
                source_qp,
                solicited: packet.bth.solicited(),
                ..Completion::new(id, self.qpn, kind, Status::Success)
            };
            host.complete(self.cq, &completion);
        }
    }

    fn fail(&mut self, status: Status, host: &mut impl Host) -> Refusal {
        if let Some(id) = self.receive.id.take() {
            host.complete(
                self.cq,
                &Completion::new(id, self.qpn, CompletionKind::Receive, status),
            );
        }
        Refusal::Receive(status)
    }
}
