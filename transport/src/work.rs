//! Work requests for the send queue.

use rxe_rs_packet::{Key, Operation, Qpn, Service};

use crate::memory::Buffers;
use crate::{Atomic, Binding, CompletionKind, Domain, Fault, Memory, Path, Sge, State};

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
// A tag of its own is quicker to match on than one that is packed into a field.
#[repr(u8)]
pub enum Action {
    Send {
        immediate: Option<u32>,
    },
    /// A SEND that also closes one of the peer's type 2 windows.
    SendInvalidate(Key),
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
    /// Writes an aligned 8-byte word in one store.
    AtomicWrite {
        to: Remote,
        value: [u8; 8],
    },
    /// Completes once earlier WRITEs to the range are visible. No length means its whole region.
    Flush {
        from: Remote,
        len: Option<u32>,
    },
    /// Points a memory window at a part of a region.
    Bind(Binding),
    /// Closes one of this side's type 2 windows.
    LocalInvalidate(Key),
}

impl Action {
    pub fn suits(&self, service: Service) -> bool {
        match self {
            Self::Datagram { .. } => service == Service::Ud,
            Self::Send { .. } | Self::Write { .. } | Self::Bind(_) | Self::LocalInvalidate(_) => {
                service != Service::Ud
            }
            _ => service.is_reliable(),
        }
    }

    /// Whether the request needs a response of its own, for which no ACK can stand in.
    pub fn fetches(&self) -> bool {
        self.fills_buffers() || matches!(self, Self::AtomicWrite { .. } | Self::Flush { .. })
    }

    pub(crate) fn fills_buffers(&self) -> bool {
        matches!(self, Self::Read { .. } | Self::Atomic { .. })
    }

    pub fn uses_buffers(&self) -> bool {
        self.sends_payload() || self.fills_buffers()
    }

    /// Whether the request's packets carry the bytes of its local buffers.
    pub fn sends_payload(&self) -> bool {
        !self.fetches() && self.operation().is_some()
    }

    /// Returns `None` for a bind or a local invalidate, which send no packet.
    pub fn operation(&self) -> Option<Operation> {
        Some(match self.completion_kind() {
            CompletionKind::Send => Operation::Send,
            CompletionKind::Write => Operation::Write,
            CompletionKind::Read => Operation::ReadRequest,
            CompletionKind::CompareSwap => Operation::CompareSwap,
            CompletionKind::FetchAdd => Operation::FetchAdd,
            CompletionKind::AtomicWrite => Operation::AtomicWrite,
            CompletionKind::Flush => Operation::Flush,
            _ => return None,
        })
    }

    /// The kind of completion that the request gets.
    pub fn completion_kind(&self) -> CompletionKind {
        match self {
            Self::Send { .. } | Self::SendInvalidate(_) | Self::Datagram { .. } => {
                CompletionKind::Send
            }
            Self::Write { .. } => CompletionKind::Write,
            Self::Read { .. } => CompletionKind::Read,
            Self::Atomic { atomic, .. } => match atomic {
                Atomic::CompareSwap { .. } => CompletionKind::CompareSwap,
                Atomic::FetchAdd(_) => CompletionKind::FetchAdd,
            },
            Self::AtomicWrite { .. } => CompletionKind::AtomicWrite,
            Self::Flush { .. } => CompletionKind::Flush,
            Self::Bind(_) => CompletionKind::BindWindow,
            Self::LocalInvalidate(_) => CompletionKind::LocalInvalidate,
        }
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u8 {
        /// The request waits for earlier READs and atomics to complete.
        const FENCE = 1 << 0;
        const SIGNALED = 1 << 1;
        const SOLICITED = 1 << 2;
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    Registered(&'a [Sge]),
    /// Inline bytes are copied during the post, and need no key.
    Inline(&'a [u8]),
}

impl Payload<'_> {
    #[inline(always)]
    pub(crate) fn gather(
        self,
        domain: Domain,
        memory: &impl Memory,
        offset: u32,
        to: &mut [u8],
    ) -> Result<(), Fault> {
        match self {
            Self::Registered(sges) => return Buffers { domain, sges }.gather(memory, offset, to),
            Self::Inline(bytes) => to.copy_from_slice(&bytes[offset as usize..][..to.len()]),
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SendRequest<'a> {
    pub id: u64,
    pub action: Action,
    pub flags: SendFlags,
    pub payload: Payload<'a>,
    /// For XRC, the number of the peer's SRQ.
    pub remote_srq: u32,
    /// On InfiniBand, a datagram's completion shows this number, of which the low four bits count.
    pub service_level: u8,
}

impl<'a> SendRequest<'a> {
    pub fn new(id: u64, action: Action, flags: SendFlags, payload: Payload<'a>) -> Self {
        Self {
            id,
            action,
            flags,
            payload,
            remote_srq: 0,
            service_level: 0,
        }
    }

    /// Whether the request gets a completion when it succeeds, on a QP with this `signal_all`.
    #[inline]
    pub fn is_signalled(&self, signal_all: bool) -> bool {
        signal_all || self.flags.contains(SendFlags::SIGNALED)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PostError {
    #[error(
        "the send queue is full at {0} work requests: a slot is free only once its completion, or a later one, is polled"
    )]
    Full(u32),
    #[error("the receive queue is full at {0} work requests: ask for a larger max_recv_wr")]
    ReceivesFull(u32),
    #[error("the QP is in {0}: sends need RTS, and receives at least INIT")]
    NotReady(State),
    #[error("{given} SGEs are more than the queue's {most}: ask for more when you create it")]
    TooManySges { given: usize, most: u32 },
    #[error(
        "{given} bytes are more than the {most} that fit inline: ask for a larger max_inline_data"
    )]
    InlineTooLong { given: usize, most: u32 },
    #[error("{0} QPs do not have this operation, or a datagram has no address")]
    WrongService(Service),
    #[error("a READ or atomic cannot be inline")]
    InlineFetch,
    #[error("the QP has no such queue of its own: post receives to its SRQ")]
    NoQueue,
}
