//! A one-sided request that the host may carry out in the peer's memory, with no packet.

use std::ops::Range;

use rxe_rs_packet::Psn;

use crate::{Atomic, Attributes, Domain, Payload, Sge};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectOperation {
    Write,
    Read,
    Atomic(Atomic),
}

#[derive(Clone, Debug)]
pub struct DirectRequest<'a> {
    pub domain: Domain,
    pub attributes: &'a Attributes,
    pub operation: DirectOperation,
    pub remote: Sge,
    pub local: Payload<'a>,
    /// The bytes to copy now.
    pub part: Range<u32>,
    /// The PSN that the responder must expect before, and the one that it is to expect after.
    pub first: Psn,
    pub end: Psn,
    /// If not, it is only checked.
    pub is_oldest: bool,
    /// Its packets are on their way too, and will arrive as duplicates.
    pub is_repeat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    /// The responder is at another request.
    NotYet,
    /// It must go as packets.
    Refused,
}
