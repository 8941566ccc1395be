//! The responder's answers, which must leave in PSN order.

use std::collections::VecDeque;

use rxe_rs_packet::{
    Aeth, AtomicAckEth, Generation, Headers, Mtu, NakCode, Opcode, Operation, Position, Psn,
    Service, Syndrome,
};

use crate::context::Context;
use crate::host::{send_bare, try_run};
use crate::tuning::TURN_PACKETS;
use crate::{Access, Attributes, Domain, Memory, Rights, Sge, Source, Wire, admit, limits};

#[derive(Clone, Copy, Debug)]
pub(super) enum Data {
    /// What is left of a READ, and whether its first packet has gone. An empty one is also the response
    /// to an atomic write or a flush.
    Read(Domain, Sge, bool),
    /// The value that an atomic found.
    Atomic(u64),
}

impl Data {
    pub fn read(domain: Domain, rest: Sge) -> Self {
        Self::Read(domain, rest, false)
    }

    pub fn packets(&self, mtu: Mtu) -> u32 {
        match self {
            Self::Read(_, rest, _) => mtu.packets(rest.len),
            Self::Atomic(_) => 1,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reply {
    /// The PSN of the response's next packet.
    pub psn: Psn,
    pub msn: u32,
    pub data: Data,
    /// The response answers a duplicate request.
    repeated: bool,
}

/// The header fields that all responses of a connection have in common.
#[derive(Clone, Copy)]
struct Address<'a> {
    service: Service,
    attributes: &'a Attributes,
    generation: Generation,
}

impl<'a> Address<'a> {
    fn of<H>(on: &Context<'a, H>, generation: Generation) -> Self {
        Self {
            service: on.spec.service,
            attributes: on.attributes,
            generation,
        }
    }

    #[inline]
    fn headers(self, operation: Operation, position: Position, psn: Psn, len: u32) -> Headers {
        let opcode = Opcode::new(self.service, operation, position);
        let opcode = opcode.expect("RC and XRC have every response");
        Headers::new(opcode, self.attributes.dest_qp, psn, len as usize).generation(self.generation)
    }
}

impl Reply {
    pub fn new(psn: Psn, msn: u32, data: Data) -> Self {
        Self {
            psn,
            msn,
            data,
            repeated: false,
        }
    }

    pub fn end(&self, mtu: Mtu) -> Psn {
        self.psn + self.data.packets(mtu)
    }

    /// Sends the response's next packet or run. Returns how many packets went and whether the response
    /// has ended, or `None` if its memory can no longer be read.
    #[inline]
    fn send(&mut self, to: Address, wire: &mut impl Wire) -> Option<(u8, bool)> {
        let (path, aeth) = (&to.attributes.path, Aeth::new(Syndrome::Ack, self.msn));
        let (domain, rest, started) = match &mut self.data {
            Data::Read(domain, rest, started) => (*domain, rest, started),
            Data::Atomic(original) => {
                let original = (*original).into();
                let eth = AtomicAckEth { original };
                let headers = to.headers(Operation::AtomicAck, Position::Only, self.psn, 0);
                send_bare(wire, path, &headers.with(aeth).with(eth));
                return Some((1, true));
            }
        };
        let (mtu, operation) = (to.attributes.mtu.bytes() as u32, Operation::ReadResponse);
        if rest.len != 0 {
            // The QP may have lost its right since the request. Each copy checks the key again.
            admit(Rights::of(to.attributes), operation, *rest, |_, _| Ok(())).ok()?;
        }
        if *started {
            // At least one byte is left for the last packet.
            let (range, access) = ({ *rest }.take(rest.len - 1), Access::REMOTE_READ);
            let source = Source {
                domain,
                range,
                access,
            };
            let middle = to.headers(operation, Position::Middle, self.psn, mtu);
            if let run @ 1.. = try_run(wire, to.attributes, &middle, source) {
                rest.take(mtu * u32::from(run));
                return Some((run, false));
            }
        }
        let piece = rest.take(mtu);
        let position = Position::new(!std::mem::replace(started, true), rest.len == 0);
        let headers = to.headers(operation, position, self.psn, piece.len);
        let sent = wire.send(path, &headers.with(aeth), |memory, payload| {
            match piece.len {
                0 => Ok(()),
                _ => memory.read(domain, piece, Access::REMOTE_READ, payload),
            }
        });
        sent.ok().map(|()| (1, position.ends()))
    }
}

#[derive(Debug, Default)]
pub(super) struct Replies {
    /// The generation of the latest request, which the responses repeat.
    pub generation: Generation,
    pub with_data: VecDeque<Reply>,
    /// The latest ACK or NAK with its hint. It replaces all earlier ones, as ACKs are cumulative.
    pub acknowledgement: Option<(Psn, Aeth, u8)>,
    /// The start and the length of each gap beyond the first that has yet to be reported.
    pub later_gaps: Vec<(Psn, u8)>,
    /// The PSN of the last response that has left, as long as later responses wait behind it.
    pub answered: Option<Psn>,
}

impl Replies {
    /// Whether the peer has more READs and atomics in flight than any QP takes.
    pub fn is_full(&self) -> bool {
        let most = usize::from(limits::READS);
        let firsts = self.with_data.iter().filter(|reply| !reply.repeated);
        self.with_data.len() >= most && firsts.count() >= most
    }

    /// Queues the response to a duplicate request. The requester has gone back to it and will repeat
    /// the later requests too, so their responses are dropped. But if the original response has yet to
    /// start, nothing was lost and we are only late.
    pub fn repeat(&mut self, mut reply: Reply, mtu: Mtu) {
        let mut firsts = self.with_data.iter().filter(|it| !it.repeated);
        if firsts.any(|it| it.psn == reply.psn && !matches!(it.data, Data::Read(.., true))) {
            return;
        }
        reply.repeated = true;
        (self.with_data).retain(|queued| queued.end(mtu).since(reply.psn) <= 0);
        if self.with_data.len() < limits::READS.into() {
            self.with_data.push_back(reply);
        }
    }

    /// Sends one turn of responses with data. An error is the PSN of a READ whose memory has gone.
    pub fn send_data(&mut self, on: &mut Context<impl Wire>) -> Result<(), Psn> {
        let mut turn = 0;
        while turn < TURN_PACKETS
            && let Some(reply) = self.with_data.front_mut().filter(|_| on.host.room() != 0)
        {
            let (packets, ends) = match reply.send(Address::of(on, self.generation), on.host) {
                Some(sent) => sent,
                // The program may rightly free a region once its READ has been answered.
                None if reply.repeated => (1, true),
                None => return Err(reply.psn),
            };
            self.answered = Some(reply.psn);
            reply.psn = reply.psn + u32::from(packets);
            turn += usize::from(packets);
            self.with_data.pop_front_if(|_| ends);
        }
        self.answered.take_if(|_| self.with_data.is_empty());
        Ok(())
    }

    pub fn send_acknowledgement(&mut self, on: &mut Context<impl Wire>) {
        let (to, wire) = (Address::of(on, self.generation), &mut *on.host);
        let its_turn = self.with_data.is_empty() && wire.room() != 0;
        if let Some((psn, aeth, hint)) = self.acknowledgement.take_if(|_| its_turn) {
            let mut ack = to
                .headers(Operation::Ack, Position::Only, psn, 0)
                .hint(hint);
            ack.set(aeth);
            send_bare(wire, &to.attributes.path, &ack);
        }
        if !self.later_gaps.is_empty() {
            self.report_later_gaps(to, wire);
        }
    }

    /// A gap whose NAK finds no room is reported again once it has become the first gap.
    #[cold]
    fn report_later_gaps(&mut self, to: Address, wire: &mut impl Wire) {
        for (start, len) in self.later_gaps.drain(..) {
            let nak = to.headers(Operation::Ack, Position::Only, start, 0);
            let nak = nak.with(Aeth::new(Syndrome::Nak(NakCode::Sequence), 0));
            if wire.room() != 0 {
                send_bare(wire, &to.attributes.path, &nak.hint(len).ack_request(true));
            }
        }
    }
}
