//! Work requests for the send queue.

use rxe_rs_packet::{Key, Operation, Qpn, Service};

use crate::{Atomic, CompletionKind, Path, Sge, State};

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub key: Key,
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub path: Path,
    pub qpn: Qpn,
    /// With the top bit set, the sending QP's own Q_Key is used.
    pub qkey: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    Send {
        immediate: Option<u32>,
    },
    Datagram {
        to: Destination,
        immediate: Option<u32>,
    },
    Write {
        to: Remote,
        immediate: Option<u32>,
    },
    Read {
        from: Remote,
    },
    Atomic {
        target: Remote,
        atomic: Atomic,
    },
}

impl Action {
    pub(crate) fn suits(&self, service: Service) -> bool {
        match self {
            Self::Datagram { .. } => service == Service::Ud,
            Self::Send { .. } | Self::Write { .. } => service != Service::Ud,
            Self::Read { .. } | Self::Atomic { .. } => service == Service::Rc,
        }
    }

    /// Whether the answer brings data, so that no ACK can stand in for it.
    pub(crate) fn fetches(&self) -> bool {
        matches!(self, Self::Read { .. } | Self::Atomic { .. })
    }

    pub(crate) fn operation(&self) -> Operation {
        match self {
            Self::Send { .. } | Self::Datagram { .. } => Operation::Send,
            Self::Write { .. } => Operation::Write,
            Self::Read { .. } => Operation::ReadRequest,
            Self::Atomic { atomic, .. } => match atomic {
                Atomic::CompareSwap { .. } => Operation::CompareSwap,
                Atomic::FetchAdd(_) => Operation::FetchAdd,
            },
        }
    }

    pub(crate) fn completion_kind(&self) -> CompletionKind {
        match self {
            Self::Send { .. } | Self::Datagram { .. } => CompletionKind::Send,
            Self::Write { .. } => CompletionKind::Write,
            Self::Read { .. } => CompletionKind::Read,
            Self::Atomic { atomic, .. } => match atomic {
                Atomic::CompareSwap { .. } => CompletionKind::CompareSwap,
                Atomic::FetchAdd(_) => CompletionKind::FetchAdd,
            },
        }
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u8 {
        /// Waits for earlier READs and atomics.
        const FENCE = 1 << 0;
        const SIGNALED = 1 << 1;
        const SOLICITED = 1 << 2;
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    Registered(&'a [Sge]),
    /// Copied while posting.
    Inline(&'a [u8]),
}

#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    pub id: u64,
    pub action: Action,
    pub flags: SendFlags,
    pub payload: Payload<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PostError {
    #[error("the queue is full at {0} work requests")]
    Full(u32),
    #[error("a QP in state {0:?} does not take this work")]
    NotReady(State),
    #[error("{given} SGEs are more than the queue's {most}")]
    TooManySges { given: usize, most: u32 },
    #[error("{given} bytes are more than the {most} that fit inline")]
    InlineTooLong { given: usize, most: u32 },
    #[error("{0:?} QPs do not have this operation")]
    WrongService(Service),
    #[error("a READ or atomic cannot be inline")]
    InlineFetch,
    #[error("the QP receives through an SRQ")]
    UsesSrq,
}
