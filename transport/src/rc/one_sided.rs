//! Which requests could do without packets, and what a requester remembers about that.

use crate::send_queue::{Sequence, Wqe};
use crate::{Action, DirectOperation, Sge};

/// From this length a request is worth a wait for the packets before it.
pub(super) const LONG: u32 = 256 << 10;
/// Shorter ones go as packets if more than this many wait. Those cost no system call each, and where
/// two cores share a cache, the ring's two copies at once are twice as fast as the kernel's one.
pub(super) const FEW: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Shortcut {
    pub has_local_peer: bool,
    /// The peer is late, and may be stopped. So we carry out what it has yet to start on.
    pub is_overdue: bool,
    /// A timer has run out since the last turn.
    pub is_due: bool,
    /// The request that goes as packets, by its start.
    pub declined: Option<Sequence>,
    /// The start of a long request, and how much of it has been copied.
    pub copied: (Sequence, u32),
}

pub(super) enum Step {
    /// With the share of a turn that it took.
    Copied(usize),
    /// For the answers to earlier requests.
    Wait,
    Packets,
}

pub(super) fn one_sided(wqe: &Wqe) -> Option<(DirectOperation, Sge)> {
    let (operation, remote) = match wqe.action {
        Action::Write {
            to,
            immediate: None,
        } => (DirectOperation::Write, to),
        Action::Read { from } => (DirectOperation::Read, from),
        Action::Atomic { target, atomic } => (DirectOperation::Atomic(atomic), target),
        _ => return None,
    };
    let range = Sge {
        address: remote.address,
        len: wqe.len,
        key: remote.key,
    };
    (wqe.len != 0).then_some((operation, range))
}

pub(super) fn is_long_one_sided(wqe: &Wqe) -> bool {
    wqe.len >= LONG && one_sided(wqe).is_some()
}
