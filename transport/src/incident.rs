//! The facts of what went wrong on a QP, for the host to explain.

use rxe_rs_packet::{Gid, Operation, Psn, Service};

use crate::{Action, Domain, Sge, State, Status};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Incident {
    SendFailed {
        id: u64,
        action: Action,
        len: u32,
        sges: Vec<Sge>,
        status: Status,
        answers: Answers,
        /// How many requests were posted after it.
        later: usize,
    },
    /// The oldest request has got nowhere for seconds, and has no limit on its retries.
    Stalled {
        id: u64,
        action: Action,
        lacks_receive: bool,
        answers: Answers,
    },
    ReceiveFailed {
        id: u64,
        domain: Domain,
        sges: Vec<Sge>,
        status: Status,
        /// The bytes of the message so far.
        needed: u64,
    },
    /// The peer's request was not carried out.
    Refused {
        operation: Operation,
        domain: Domain,
        /// If the packet names one.
        remote: Option<Sge>,
        refusal: Refusal,
    },
    Dropped {
        service: Service,
        operation: Operation,
        cause: Mismatch,
    },
    /// This many requests.
    Flushed(usize),
}

/// What a requester has heard from its peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Answers {
    #[default]
    Never,
    /// Only for PSNs that it has not sent, of which this was the last.
    Stray(Psn),
    Some,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NoReceive,
    InvalidRequest(Flaw),
    Access,
    /// The receive request was at fault, and has completed with this status.
    Receive(Status),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// It does not suit the path MTU.
    PayloadLen(usize),
    /// The packet does not follow from the one before, or disagrees with the message's length.
    Framing,
    Misaligned,
    NoReadDepth,
    TooManyReads,
    NoSuchSrq(u32),
}

/// Why a packet is not for this QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    State(State),
    Service,
    Partition,
    Source(Gid),
    Qkey(u32),
    /// A UC message lost a packet.
    Psn {
        expected: Psn,
        found: Psn,
    },
}
