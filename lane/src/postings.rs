//! What is known of each posted request until it completes, for `--backtrace` and `--adversarial`.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rxe_rs_os::log::Stack;
use rxe_rs_packet::Qpn;
use rxe_rs_transport::{Completion, Domain, Sge, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Queue {
    Sends(Qpn),
    Receives(Qpn),
    Shared(usize),
}

pub(crate) struct Posting {
    pub id: u64,
    pub is_signalled: bool,
    pub domain: Domain,
    /// The buffers that the device is to fill.
    pub filled: Vec<Sge>,
    pub stack: Option<Stack>,
    /// How long its completion is to be withheld.
    pub delay: Duration,
}

#[derive(Default)]
pub struct Postings {
    queues: FxHashMap<Queue, VecDeque<Posting>>,
    /// The SRQ that each QP last took from.
    sources: FxHashMap<Qpn, usize>,
    /// Of the request that failed last, until it is explained.
    pub(crate) failed: Option<Stack>,
}

impl Postings {
    pub(crate) fn push(&mut self, queue: Queue, posting: Posting) {
        self.queues.entry(queue).or_default().push_back(posting);
    }

    pub(crate) fn note_source(&mut self, qpn: Qpn, srq: usize) {
        self.sources.insert(qpn, srq);
    }

    /// The stack of the send request that has `later` others after it.
    pub(crate) fn stack_of_send(&self, qpn: Qpn, later: usize) -> Option<Stack> {
        let sends = self.queues.get(&Queue::Sends(qpn))?;
        sends.iter().nth_back(later)?.stack.clone()
    }

    /// The requests that a completion ends. Unless it is a failure, its own is the last.
    pub(crate) fn complete(&mut self, completion: &Completion) -> Vec<Posting> {
        let (qpn, is_success) = (completion.qpn, completion.status == Status::Success);
        if !completion.is_of_receive() {
            let sends = self.queues.entry(Queue::Sends(qpn)).or_default();
            let own = sends.iter().position(|it| it.is_signalled && is_success);
            return sends
                .drain(..own.map_or(sends.len(), |at| at + 1))
                .collect();
        }
        let queue = self.sources.get(&qpn).copied();
        let receives = (self
            .queues
            .entry(queue.map_or(Queue::Receives(qpn), Queue::Shared)))
        .or_default();
        // The messages of an SRQ's QPs may end in any order.
        let own = receives.iter().position(|it| it.id == completion.id);
        let own = own.and_then(|at| receives.remove(at));
        if !matches!(completion.status, Status::Success | Status::Flushed) {
            self.failed = own.as_ref().and_then(|it| it.stack.clone());
        }
        Vec::from_iter(own)
    }

    /// For a queue that is reset or destroyed.
    pub(crate) fn forget(&mut self, queue: Queue) -> VecDeque<Posting> {
        if let Queue::Receives(qpn) = queue {
            self.sources.remove(&qpn);
        }
        self.queues.remove(&queue).unwrap_or_default()
    }
}
