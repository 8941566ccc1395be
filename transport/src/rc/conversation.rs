//! In a quick exchange of short messages, the ACK of one that is unsignalled may come late.
//!
//! The packet still asks for an ACK, so any other device answers it at once. An rxe-rs responder
//! sees the hint, and lets one ACK stand for many messages.

use std::time::Duration;

use super::Requester;
use crate::send_queue::{SendQueue, Wqe};
use crate::{Action, Host, Status};

/// Between messages that are further apart, a late ACK would cost both sides a wake-up.
const QUICK: Duration = Duration::from_micros(500);
const MOST_UNACKNOWLEDGED: usize = 32;

impl Requester {
    #[inline]
    pub fn note_peers_request(&mut self) {
        self.conversation.answered = self.sent;
    }

    /// For a packet that asks for an ACK only because nothing follows it.
    #[inline]
    pub(super) fn lets_ack_wait(
        &mut self,
        wqe: &Wqe,
        queue: &SendQueue,
        host: &mut impl Host,
    ) -> bool {
        let (now, conversation) = (host.now(), &mut self.conversation);
        let spoke_at = conversation.spoke_at.replace(now);
        let most = if self.shortcut.has_local_peer {
            super::one_sided::FEW
        } else {
            MOST_UNACKNOWLEDGED
        };
        let may_wait = !queue.is_signalled(wqe.flags)
            && matches!(wqe.action, Action::Send { .. } | Action::Write { .. })
            && [conversation.answered, self.sent, wqe.end - 1] == [wqe.first; 3]
            && self.cursor + 1 < most
            && spoke_at.is_some_and(|at| now < at + QUICK)
            && host.allows_late_acks()
            && host.window(self.route).is_at_ease(now);
        if may_wait {
            conversation.hinted = wqe.end;
        }
        may_wait
    }

    /// Whether the last packet's ACK is not coming soon.
    pub(super) fn awaits_late_ack(&self) -> bool {
        self.acked < self.next && self.conversation.hinted == self.next
    }

    /// Before a flush: a NIC would long have had the ACKs of the messages that the peer has answered.
    pub fn finish_answered(&mut self, queue: &mut SendQueue, host: &mut impl Host) {
        let end = self.conversation.answered.min(self.conversation.hinted);
        while (queue.get(0)).is_some_and(|wqe| wqe.first < end && !queue.is_signalled(wqe.flags)) {
            queue.finish(Status::Success, host);
        }
    }
}
