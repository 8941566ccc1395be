//! Shared receive queues.

use std::sync::Arc;

use rxe_rs_transport::{ReceiveQueue, Sge, SrqId};

use super::pd::Pd;
use crate::engine::{self, Locked};
use crate::{AsyncEventKind, Error, ProtectionDomain, limits};

pub struct SharedReceiveQueue(pub(super) Arc<Srq>);

pub(super) struct Srq {
    pub pd: Arc<Pd>,
    pub id: SrqId,
    depth: u32,
    max_sges: u32,
}

impl ProtectionDomain {
    /// `tag` names the SRQ in its events, and must differ from that of other SRQs.
    pub fn create_srq(
        &self,
        depth: u32,
        max_sges: u32,
        tag: u64,
    ) -> Result<SharedReceiveQueue, Error> {
        limits::check("SRQ work requests", depth, 1, limits::WORK_REQUESTS)?;
        limits::check("SRQ SGEs", max_sges, 0, limits::SGES)?;
        let max_sges = max_sges.max(1);
        let srqs = &mut self
            .context()
            .device()
            .driver()
            .lock_quietly()?
            .resources
            .srqs;
        limits::check_room("SRQs", srqs.len(), limits::SRQS)?;
        let queue = ReceiveQueue::new(self.0.domain, depth, max_sges);
        let id = SrqId(srqs.insert(engine::Srq {
            queue,
            owner: self.context().owner(tag),
            limit: 0,
        }));
        Ok(SharedReceiveQueue(Arc::new(Srq {
            pd: self.0.clone(),
            id,
            depth,
            max_sges,
        })))
    }
}

impl Srq {
    fn lock(&self) -> Result<Locked<'_>, Error> {
        self.pd.context.device().driver().lock_quietly()
    }
}

impl SharedReceiveQueue {
    pub fn post(&self, id: u64, sges: &[Sge]) -> Result<(), Error> {
        let mut engine = self.0.lock()?;
        engine.resources.srqs[self.0.id.0].queue.post(id, sges)?;
        engine.receive_was_posted();
        Ok(())
    }

    pub fn depth(&self) -> u32 {
        self.0.depth
    }

    pub fn max_sges(&self) -> u32 {
        self.0.max_sges
    }

    /// 0 if no event is armed.
    pub fn limit(&self) -> Result<u32, Error> {
        Ok(self.0.lock()?.resources.srqs[self.0.id.0].limit)
    }

    /// Asks for one event when a message leaves fewer than `limit` requests.
    pub fn arm(&self, limit: u32) -> Result<(), Error> {
        limits::check("the SRQ limit", limit, 0, self.0.depth)?;
        self.0.lock()?.resources.srqs[self.0.id.0].limit = limit;
        Ok(())
    }

    /// Whether any QP of it is left.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        if let Ok(mut engine) = self.lock() {
            engine
                .resources
                .srqs
                .remove(self.id.0)
                .owner
                .withdraw(|kind| kind == AsyncEventKind::SrqLimit);
        }
    }
}
