//! The responder's answers, which must leave in PSN order.

use std::collections::VecDeque;

use rxe_rs_packet::{
    Aeth, AtomicAckEth, Headers, Mtu, NakCode, Opcode, Operation, Position, Psn, Service, Syndrome,
};

use crate::backlog::TURN_PACKETS;
use crate::host::{send_bare, try_run};
use crate::{Access, Attributes, Domain, Host, Memory, Sge, Source, limits};

#[derive(Clone, Copy, Debug)]
pub(super) enum Data {
    /// Also the empty answer to an atomic write or a flush.
    Read {
        domain: Domain,
        rest: Sge,
        started: bool,
    },
    Atomic {
        original: u64,
    },
}

impl Data {
    pub fn read(domain: Domain, rest: Sge) -> Self {
        Self::Read {
            domain,
            rest,
            started: false,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reply {
    /// Of its next packet.
    pub psn: Psn,
    pub msn: u32,
    pub data: Data,
    /// It answers a duplicate.
    pub repeated: bool,
}

impl Reply {
    pub fn end(&self, mtu: Mtu) -> Psn {
        match self.data {
            Data::Read { rest, .. } => self.psn + mtu.packets(rest.len),
            Data::Atomic { .. } => self.psn + 1,
        }
    }

    /// Returns how many packets from the middle of a READ's answer have gone as a run.
    #[inline]
    fn send_run(&mut self, service: Service, attributes: &Attributes, host: &mut impl Host) -> u8 {
        let Data::Read {
            domain,
            rest,
            started: true,
        } = &mut self.data
        else {
            return 0;
        };
        let (mtu, operation) = (attributes.mtu.bytes() as u32, Operation::ReadResponse);
        let middle = headers(
            service,
            operation,
            Position::Middle,
            self.psn,
            mtu,
            attributes,
        );
        let source = Source {
            domain: *domain,
            // At least one byte is left for the last packet.
            range: Sge {
                len: rest.len - 1,
                ..*rest
            },
            access: Access::REMOTE_READ,
        };
        let run = try_run(host, attributes, &middle, source);
        rest.take(mtu * u32::from(run));
        self.psn = self.psn + u32::from(run);
        run
    }
}

#[derive(Debug, Default)]
pub(super) struct Replies {
    pub with_data: VecDeque<Reply>,
    /// The latest ACK or NAK, which stands for all earlier ones, with its hint.
    pub acknowledgement: Option<(Psn, Aeth, u8)>,
    /// The start and the length of each gap beyond the first that has yet to be reported.
    pub later_gaps: Vec<(Psn, u8)>,
}

fn headers(
    service: Service,
    operation: Operation,
    position: Position,
    psn: Psn,
    len: u32,
    attributes: &Attributes,
) -> Headers {
    let opcode = Opcode::new(service, operation, position).expect("RC and XRC have every response");
    Headers::new(opcode, attributes.dest_qp, psn, len as usize)
}

impl Replies {
    /// Whether the peer has more READs and atomics in flight than any QP takes.
    pub fn is_full(&self) -> bool {
        let most = usize::from(limits::READS);
        self.with_data.len() >= most
            && self
                .with_data
                .iter()
                .filter(|reply| !reply.repeated)
                .count()
                >= most
    }

    /// The requester has gone back to `reply`, and will ask for the later ones again.
    pub fn repeat(&mut self, reply: Reply, mtu: Mtu) {
        self.with_data
            .retain(|queued| queued.end(mtu).since(reply.psn) <= 0);
        if self.with_data.len() < limits::READS.into() {
            self.with_data.push_back(reply);
        }
    }

    /// Fails with the PSN of a READ whose memory has gone.
    pub fn send_data(
        &mut self,
        service: Service,
        attributes: &Attributes,
        host: &mut impl Host,
    ) -> Result<(), Psn> {
        let mut turn = 0;
        while turn < TURN_PACKETS {
            let Some(reply) = self.with_data.front_mut().filter(|_| host.room() != 0) else {
                break;
            };
            if let run @ 1.. = reply.send_run(service, attributes, host) {
                turn += usize::from(run);
                continue;
            }
            let aeth = Aeth::new(Syndrome::Ack, reply.msn);
            let ends = match &mut reply.data {
                Data::Atomic { original } => {
                    let eth = AtomicAckEth {
                        original: (*original).into(),
                    };
                    let headers = headers(
                        service,
                        Operation::AtomicAck,
                        Position::Only,
                        reply.psn,
                        0,
                        attributes,
                    );
                    send_bare(host, &attributes.path, &headers.with(aeth).with(eth));
                    true
                }
                Data::Read {
                    domain,
                    rest,
                    started,
                } => {
                    let piece = rest.take(attributes.mtu.bytes() as u32);
                    let position = Position::new(!std::mem::replace(started, true), rest.len == 0);
                    let headers = headers(
                        service,
                        Operation::ReadResponse,
                        position,
                        reply.psn,
                        piece.len,
                        attributes,
                    );
                    let sent =
                        host.send(&attributes.path, &headers.with(aeth), |memory, payload| {
                            match piece.len {
                                0 => Ok(()),
                                _ => memory.read(*domain, piece, Access::REMOTE_READ, payload),
                            }
                        });
                    // The program may rightly free a region once its READ has been answered.
                    if sent.is_err() && !reply.repeated {
                        return Err(reply.psn);
                    }
                    position.ends() || sent.is_err()
                }
            };
            reply.psn = reply.psn + 1;
            turn += 1;
            if ends {
                self.with_data.pop_front();
            }
        }
        Ok(())
    }

    pub fn send_acknowledgement(
        &mut self,
        service: Service,
        attributes: &Attributes,
        host: &mut impl Host,
    ) {
        let its_turn = self.with_data.is_empty() && host.room() != 0;
        if let Some((psn, aeth, hint)) = self.acknowledgement.take_if(|_| its_turn) {
            let headers = headers(service, Operation::Ack, Position::Only, psn, 0, attributes);
            send_bare(host, &attributes.path, &headers.with(aeth).hint(hint));
        }
        if !self.later_gaps.is_empty() {
            self.report_later_gaps(service, attributes, host);
        }
    }

    /// One that finds no room is reported when it is the first.
    #[cold]
    fn report_later_gaps(
        &mut self,
        service: Service,
        attributes: &Attributes,
        host: &mut impl Host,
    ) {
        let nak = Aeth::new(Syndrome::Nak(NakCode::Sequence), 0);
        for (start, len) in self.later_gaps.drain(..) {
            if host.room() != 0 {
                let headers = headers(
                    service,
                    Operation::Ack,
                    Position::Only,
                    start,
                    0,
                    attributes,
                );
                send_bare(
                    host,
                    &attributes.path,
                    &headers.with(nak).hint(len).ack_request(true),
                );
            }
        }
    }
}
