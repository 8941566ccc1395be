//! Checks that regions and CQs are enough for the work that is posted.

use rxe_rs_os::log::{Kind, Stack, defer_finding, report_finding};
use rxe_rs_packet::Key;
use rxe_rs_progress::{Engine, Lanes};
use rxe_rs_transport::State;

use super::sends::Strict;

impl Strict {
    pub fn check_deregistration(&self, lanes: &Lanes, key: Key) {
        let mut user = self.sender_of(key).map(|qpn| format!("QP {qpn}"));
        let find_users = |Engine { lane, .. }: &mut Engine| {
            let qp = lane
                .qps
                .find(|qp| qp.attributes().state != State::Error && qp.uses(key));
            (
                qp,
                lane.resources
                    .srqs
                    .iter()
                    .any(|(_, srq)| srq.queue.uses(key)),
            )
        };
        for (qp, srq) in lanes
            .drivers
            .iter()
            .filter_map(|lane| lane.with(find_users).ok())
        {
            user = user
                .or(qp.map(|qpn| format!("QP {qpn}")))
                .or(srq.then(|| "an SRQ".into()));
        }
        if let Some(user) = user {
            report_finding(Kind::new("deregistered", ()), || {
                format!(
                    "MR lkey {:#x} is deregistered while a work request of {user} uses it: poll its \
                 completion or destroy the queue first",
                    key.0
                )
            });
        }
    }
}

/// `needed` is the sum of the depths of the queues that complete on the CQ.
pub(crate) fn check_cq_size(asked: u32, needed: u64) {
    if needed > asked.into() {
        defer_finding(Kind::new("small CQ", ()), Stack::here(), || {
            format!(
                "a CQ of {asked} entries serves queues that hold {needed} work requests, so a burst or \
             a flush can overrun it: ask for at least {needed}"
            )
        });
    }
}
