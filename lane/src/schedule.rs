//! Which QPs need a turn, an ACK sent or a timer run. An idle QP is in no list.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Instant;

use rxe_rs_link::Flow;
use rxe_rs_packet::Qpn;
use rxe_rs_transport::QueuePair;

/// The lists that one QP is in.
#[derive(Debug, Default)]
pub struct Listed {
    pub ready: bool,
    pub waiting: bool,
    pub owes_ack: bool,
    pub owes_late_ack: bool,
    pub timer: Option<Instant>,
}

/// An entry may outlive its QP, and is skipped then.
#[derive(Debug, Default)]
pub struct Schedule {
    pub ready: VecDeque<Qpn>,
    /// How many more turns it takes until the ready QPs are grouped again.
    grouped: usize,
    pub owe_acks: Vec<Qpn>,
    pub owe_late_acks: Vec<Qpn>,
    /// While there are any.
    pub late_acks_due: Option<Instant>,
    pub timers: BinaryHeap<Reverse<(Instant, Qpn)>>,
}

impl Schedule {
    /// Lists a QP that has had an input.
    #[inline(always)]
    pub fn update(&mut self, qp: &QueuePair, listed: &mut Listed) {
        let qpn = qp.spec().qpn;
        // A QP that waits for the window keeps its place there, but must still answer READs and probe.
        let needs_no_window = qp.owes_data() || qp.owes_probe();
        if !listed.ready && (needs_no_window || !listed.waiting && qp.has_requests()) {
            listed.ready = true;
            self.ready.push_back(qpn);
        }
        self.update_after_turn(qp, listed);
    }

    #[inline(always)]
    pub fn update_after_turn(&mut self, qp: &QueuePair, listed: &mut Listed) {
        let qpn = qp.spec().qpn;
        if !listed.owes_ack && qp.owes_acknowledgement() && !qp.owes_data() {
            listed.owes_ack = true;
            self.owe_acks.push(qpn);
        }
        // Deadlines mostly move later, so an early timer is left to fire and be set again.
        if let Some(deadline) = qp
            .deadline()
            .filter(|&at| listed.timer.is_none_or(|set| at < set))
        {
            listed.timer = Some(deadline);
            self.timers.push(Reverse((deadline, qpn)));
        }
    }

    /// The next few take their turns flow by flow, so that their packets share batches. The flow of
    /// the one that has waited longest comes first.
    #[inline]
    pub fn next_ready(&mut self, flow_of: impl Fn(Qpn) -> Flow) -> Option<Qpn> {
        const LEAST_GROUPED: usize = 8;
        const MOST_GROUPED: usize = 64;
        if self.grouped == 0 && self.ready.len() >= LEAST_GROUPED {
            self.grouped = self.ready.len().min(MOST_GROUPED);
            let first = flow_of(self.ready[0]);
            let rank = |flow| (flow < first, flow);
            self.ready.make_contiguous()[..self.grouped]
                .sort_by_cached_key(|&qpn| rank(flow_of(qpn)));
        }
        self.grouped = self.grouped.saturating_sub(1);
        self.ready.pop_front()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.peek().map(|&Reverse((at, _))| at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<(Instant, Qpn)> {
        self.deadline().filter(|&at| at <= now)?;
        self.timers.pop().map(|Reverse(timer)| timer)
    }
}
