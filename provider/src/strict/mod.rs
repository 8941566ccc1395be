//! Finds what works on a software device and breaks on hardware.

mod peers;
mod sends;

use std::sync::Mutex;

use rxe_rs_packet::Key;

use crate::explain::{Kind, report_finding};
use crate::{Device, State};
pub(crate) use peers::{compare_with_peer, withdraw};

/// Only a device in strict mode has it.
#[derive(Default)]
pub(crate) struct Strict {
    sends: Mutex<sends::Unconfirmed>,
}

impl Strict {
    pub fn check_deregistration(&self, device: &Device, key: Key) {
        let mut user = self.sender_of(key).map(|qpn| format!("QP {qpn}"));
        for engine in (device.lanes().drivers.iter()).filter_map(|lane| lane.lock_quietly().ok()) {
            let qp = engine
                .qps
                .find(|qp| qp.attributes().state != State::Error && qp.uses(key));
            let srq = engine
                .resources
                .srqs
                .iter()
                .any(|(_, srq)| srq.queue.uses(key));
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
        report_finding(Kind::new("small CQ", ()), || {
            format!(
                "a CQ of {asked} entries serves queues that hold {needed} work requests, so a burst or \
             a flush can overrun it: ask for at least {needed}"
            )
        });
    }
}
