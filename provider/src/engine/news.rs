//! What an engine does with word from the other processes on its port.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use rxe_rs_transport::Counter;

use super::Engine;
use super::ingress::{Ingress, Way};
use crate::link::Inlets;
use crate::sharing::{MAX_MESSAGE_LEN, Tidings};
use crate::{LaneStatus, lock};

/// In one turn.
const MOST_TIDINGS: usize = 256;

impl Engine {
    pub(super) fn handle_news(&mut self) {
        let Some((mut ingress, _, inlets)) = self.ingress() else {
            return;
        };
        let mut buffer = [0; MAX_MESSAGE_LEN];
        for _ in 0..MOST_TIDINGS {
            match ingress
                .member
                .next_tidings(&mut buffer, ingress.resources.now)
            {
                Some(tidings) => ingress.handle_tidings(tidings, inlets),
                None => break,
            }
        }
        self.show();
    }
}

impl Ingress<'_> {
    fn handle_tidings(&mut self, tidings: Tidings, inlets: &mut Inlets) {
        let outlets = &mut self.resources.outlets;
        match tidings {
            Tidings::Settled => {}
            Tidings::Packet(mut envelope, bytes) => self.admit(&mut envelope, bytes, Way::PassedOn),
            Tidings::Xrc(slot, note) => self.handle_xrc_note(slot, note),
            Tidings::TakesRings(peer, slot) => outlets.allow(slot, Some(peer)),
            Tidings::Ring(peer, file) => {
                if file.is_none_or(|file| inlets.open(Some(peer), &file).is_err()) {
                    self.member.refuse_ring(peer);
                }
            }
            Tidings::WantsStatus(peer) => {
                if let Ok(file) = self.status().to_file() {
                    self.member.send_status(peer, file.as_fd());
                }
            }
            Tidings::RingRefused(peer) => outlets.close(peer),
            Tidings::Left(peer, slot) => {
                outlets.close(peer);
                inlets.abandon(peer);
                self.cm.suspect_neighbour(slot, self.resources.now);
                self.settle_loans_with(slot);
            }
        }
    }

    fn status(&self) -> LaneStatus {
        let counts = Counter::NAMES.iter().zip(self.resources.counters);
        let objects = self.resources.counts.iter().flat_map(|counts| {
            [
                ("pd", counts.pds.load(Relaxed)),
                ("cq", counts.cqs.load(Relaxed)),
                (
                    "mr",
                    lock(&self.resources.regions.table).region_count() as u64,
                ),
                ("srq", self.resources.srqs.len() as u64),
            ]
        });
        LaneStatus {
            objects: objects.map(|(name, count)| (name.into(), count)).collect(),
            netdev: self.agents.port().netdev.clone(),
            counters: counts.map(|(&name, count)| (name.into(), count)).collect(),
            qps: self.qps.status(),
            cm_ids: self.cm.status(),
        }
    }
}
