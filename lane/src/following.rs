//! Follows requests from their posting to their completion, and carries out the adversary's choices.

use std::time::Duration;

use rxe_rs_link::Link;
use rxe_rs_os::log::Stack;
use rxe_rs_packet::Qpn;
use rxe_rs_transport::{
    Completion, CqId, Domain, Payload, QpSpec, SendFlags, SendRequest, Sge, Status,
};

use crate::adversary::Subject;
use crate::postings::{Posting, Queue};
use crate::quirks;
use crate::resources::Resources;

impl<L: Link> Resources<L> {
    #[cold]
    pub(crate) fn follow_send(&mut self, spec: &QpSpec, request: &SendRequest) {
        let (queue, id) = (Queue::Sends(spec.qpn), request.id);
        if let Some(adversary) = &mut self.adversary {
            let what = || format!("QP {}: the start of wr_id {id}", spec.qpn);
            let delay = adversary.choose_delay(Subject::Posts(queue), what);
            adversary.hold_back(spec.qpn, delay, self.ledger.now);
        }
        let filled = match request.payload {
            Payload::Registered(sges)
                if request.action.uses_buffers() && request.action.fetches() =>
            {
                sges
            }
            _ => &[],
        };
        let is_signalled = spec.signal_all || request.flags.contains(SendFlags::SIGNALED);
        self.follow(queue, (id, is_signalled), spec.domain(), filled);
    }

    #[cold]
    pub(crate) fn follow_receive(&mut self, queue: Queue, id: u64, domain: Domain, sges: &[Sge]) {
        let filled = Vec::from_iter(sges.iter().copied().map(quirks::surely_owned_part));
        self.follow(queue, (id, true), domain, &filled);
    }

    #[cold]
    fn follow(
        &mut self,
        queue: Queue,
        (id, is_signalled): (u64, bool),
        domain: Domain,
        filled: &[Sge],
    ) {
        let delay = (self.adversary.as_mut().filter(|_| is_signalled)).map(|adversary| {
            adversary.choose_delay(Subject::Posts(queue), || {
                format!("the completion of wr_id {id}")
            })
        });
        let posting = Posting {
            id,
            is_signalled,
            domain,
            filled: filled.into(),
            stack: Stack::here(),
            delay: delay.unwrap_or(Duration::ZERO),
        };
        self.draw_veils(&posting);
        if let Some(postings) = &mut self.postings {
            postings.push(queue, posting);
        }
    }

    /// Its answer is read from memory only after later requests have been carried out.
    #[cold]
    pub(crate) fn delay_read_answer(&mut self, qpn: Qpn) {
        if let Some(adversary) = &mut self.adversary {
            let what = || format!("QP {qpn}: the answer to a READ");
            let delay = adversary.choose_delay(Subject::Reads(qpn), what);
            adversary.hold_back(qpn, delay, self.ledger.now);
        }
    }

    fn draw_veils(&self, posting: &Posting) {
        if self.adversary.is_some() {
            let mut regions = self.regions.table.lock();
            (posting.filled.iter()).for_each(|&sge| regions.draw_veil(posting.domain, sge));
        }
    }

    fn lift_veils(&self, postings: impl IntoIterator<Item = Posting>) {
        let mut regions = self.regions.table.lock();
        for Posting { domain, filled, .. } in postings {
            filled
                .into_iter()
                .for_each(|sge| regions.lift_veil(domain, sge));
        }
    }

    /// Call it just before a completion enters its CQ.
    #[cold]
    pub(crate) fn follow_completion(&mut self, cq: CqId, completion: &Completion) {
        let ended = self.postings.as_mut().map(|it| it.complete(completion));
        let mut ended = ended.unwrap_or_default();
        let may_wait = completion.status == Status::Success && self.adversary.is_some();
        let own = ended.pop_if(|_| may_wait);
        self.lift_veils(ended);
        let Some(own) = own else {
            return self.release(cq.0);
        };
        self.draw_veils(&own);
        self.cq(cq).withhold_next();
        if let Some(adversary) = &mut self.adversary {
            adversary.withhold(cq.0, own, self.ledger.now);
        }
    }

    /// Shows what a CQ has withheld.
    pub(crate) fn release(&mut self, cq: usize) {
        if let Some(bunch) = self
            .adversary
            .as_mut()
            .and_then(|it| it.bunches.remove(&cq))
        {
            self.lift_veils(bunch);
            self.cq(CqId(cq)).release();
        }
    }

    /// An async event, and the end of a queue, come after the completions before them.
    pub(crate) fn release_all(&mut self) {
        while let Some(&cq) = (self.adversary.as_ref()).and_then(|it| it.bunches.keys().next()) {
            self.release(cq);
        }
    }

    pub(crate) fn stop_following(&mut self, queue: Queue) {
        if let Some(left) = self.postings.as_mut().map(|it| it.forget(queue)) {
            self.lift_veils(left);
            self.release_all();
        }
    }

    /// The program has armed a CQ. A NIC may then raise an event for what that holds already, and
    /// the program may have polled all of it by the time that it reads the event.
    pub fn follow_arming(&mut self, cq: CqId) {
        if self
            .adversary
            .as_mut()
            .is_some_and(|it| it.fires_early(cq.0))
        {
            self.release(cq.0);
            self.cq(cq).announce_contents();
        }
    }
}
