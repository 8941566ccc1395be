//! The calls on a lane's QPs, SRQs, CQs and regions.

use std::sync::Arc;

use rxe_rs_error::Error;
use rxe_rs_link::{AsyncEventKind, Site, Slot};
use rxe_rs_memory::RegionCache;
use rxe_rs_packet::{Gid, Key, Qpn};
use rxe_rs_transport::{
    Action, AttributeMask, Attributes, CqId, ModifyError, PostError, Progress, QpEvent, QpSpec,
    QueuePair, ReceiveQueue, Reports, SendRequest, Sge, SrqId, State,
};

use crate::completions::Completions;
use crate::entry::{Entry, Losses};
use crate::lane::Lane;
use crate::observers::postings::Queue;
use crate::owner::Owner;
use crate::resources::Resources;
use crate::srq::{Srq, XrcBinding};

/// One of the program's QPs, as `rxe-rs stats` needs it.
pub struct QpReport<'a> {
    pub qp: &'a QueuePair,
    /// The host that the QP is connected to.
    pub peer: Option<Gid>,
    pub losses: Option<&'a Losses>,
}

impl Lane {
    pub fn qp(&self, qpn: Qpn) -> Option<&QueuePair> {
        self.qps.get(qpn)
    }

    pub fn qps(&self) -> impl Iterator<Item = &QueuePair> {
        self.qps.iter().map(|entry| &entry.qp)
    }

    /// Leaves out the stand-ins for other processes' XRC targets, which have no owner here.
    pub fn report_qps(&self) -> impl Iterator<Item = QpReport<'_>> {
        let owned = self.qps.iter().filter(|entry| !entry.owners.is_empty());
        owned.map(|entry| QpReport {
            qp: &entry.qp,
            peer: entry.peer,
            losses: entry.losses.as_deref(),
        })
    }

    /// Makes a QP that answers for another process's XRC target, under that target's number.
    pub fn create_stand_in(&mut self, spec: QpSpec) {
        self.qps.insert(spec, Vec::new());
    }

    /// Moves an XRC target's responder to the place that another process has brought it to.
    pub fn resume_responder(&mut self, qpn: Qpn, progress: Progress) {
        self.with_qp(qpn, |qp, _| qp.resume_responder(progress));
    }

    /// Gives one of the lane's XRC targets a further handle.
    pub fn open_target(&mut self, qpn: Qpn, xrc_domain: u32, owner: Owner) -> Result<(), Error> {
        if self.resources.slot != Some(Slot::of(qpn)) {
            return Err(Error::OtherProcess(qpn));
        }
        let entry = self.qps.entry(qpn);
        let target = entry.filter(|it| it.qp.spec().xrc_domain == Some(xrc_domain));
        (target.map(|it| it.owners.push(owner))).ok_or(Error::NoSuchTarget(qpn))
    }

    /// Drops one handle of a QP. Returns whether that was the last, so that the QP has gone.
    pub fn close_qp(&mut self, qpn: Qpn, owner: &Owner) -> bool {
        owner.withdraw(|kind| matches!(kind, AsyncEventKind::Qp(_)));
        let is_last = self.qps.entry(qpn).is_none_or(|entry| {
            entry.owners.retain(|other| other.tag != owner.tag);
            entry.owners.is_empty()
        });
        if is_last {
            self.remove_qp(qpn);
        }
        is_last
    }

    /// Fails unless the QP's send queue has room for `count` more requests.
    #[inline]
    pub fn reserve_sends(&mut self, qpn: Qpn, count: usize) -> Result<(), PostError> {
        self.with_qp(qpn, |qp, host| qp.reserve_sends(count, host))
            .unwrap_or(Ok(()))
    }

    /// Ignores `spec.qpn`, and returns the number that it has chosen.
    pub fn create_qp(&mut self, spec: QpSpec, owner: Owner) -> Qpn {
        let library = owner.library;
        let qpn = self.qps.create(spec, owner);
        self.resources.note_new_qp(qpn, library);
        qpn
    }

    pub fn modify_qp(
        &mut self,
        qpn: Qpn,
        new: &Attributes,
        mask: AttributeMask,
    ) -> Result<(), ModifyError> {
        self.qps.modify(qpn, new, mask, &mut self.resources)
    }

    pub fn remove_qp(&mut self, qpn: Qpn) {
        while self.held.pop(qpn).is_some() {}
        self.qps.remove(qpn, &mut self.resources);
        self.resources.note_removed_qp(qpn);
    }

    /// Moves the QP to the error state and raises IBV_EVENT_QP_FATAL, as a NIC's own error does.
    pub fn fail_qp(&mut self, qpn: Qpn) {
        self.with_qp(qpn, |_, resources| resources.raise(QpEvent::Fatal));
    }

    #[inline]
    pub fn post_send(&mut self, qpn: Qpn, request: &SendRequest) -> Result<(), PostError> {
        let resources = &mut self.resources;
        let post = |entry: &mut Entry| {
            // Only a request that finds the queue empty may use direct access, and whether it does
            // depends on what the peer has lately done by direct access.
            if entry.qp.pending().0 == 0 {
                entry.catch_up(resources);
            }
            entry.run(resources, |qp, resources| qp.post_send(request, resources))?;
            resources.note_send(&mut entry.qp, request);
            let ring = match request.action {
                Action::Datagram { to, .. } => resources.link.ring_to(to.path.destination, to.qpn),
                _ => entry.ring,
            };
            // A post to this lane's own ring can wait, as whoever next reads it sends first.
            let is_to_neighbour = ring.is_some_and(|site| site != Site::here(Slot::of(qpn)));
            Ok(is_to_neighbour || entry.qp.is_newest_awaited())
        };
        self.has_urgent_post |= self.qps.with_entry(qpn, post).unwrap_or(Ok(false))?;
        Ok(())
    }

    #[inline]
    pub fn post_receive(&mut self, qpn: Qpn, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let post = |qp: &mut QueuePair, resources: &mut Resources| {
            qp.post_receive(id, sges, resources)?;
            resources.note_receive(Queue::Receives(qpn), id, qp.spec().domain(), sges);
            Ok(())
        };
        // A receive request gives a QP nothing to send, so its place in the schedule stays.
        (self.qps.entry(qpn)).map_or(Ok(()), |entry| entry.run(&mut self.resources, post))?;
        if !self.held.is_empty() {
            self.release(qpn);
        }
        Ok(())
    }

    #[inline]
    pub fn post_srq_receive(&mut self, srq: SrqId, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        self.resources.srqs[srq.0].queue.post(id, sges)?;
        let domain = self.resources.srqs[srq.0].queue.domain();
        (self.resources).note_receive(Queue::Shared(srq.0), id, domain, sges);
        self.release_all();
        Ok(())
    }

    /// An XRC target that is halfway through a message for this SRQ goes to the error state.
    pub fn destroy_srq(&mut self, id: SrqId) {
        if self.resources.srqs[id.0].xrc.is_some() {
            let is_halfway = |qp: &&QueuePair| {
                qp.shared_queue() == Some((id, true)) && qp.attributes().state != State::Error
            };
            let targets = self.qps().filter(is_halfway);
            for qpn in Vec::from_iter(targets.map(|qp| qp.spec().qpn)) {
                self.with_qp(qpn, |qp, resources| qp.abort(resources));
            }
        }
        self.resources.note_end_of(Queue::Shared(id.0));
        let srq = self.resources.srqs.remove(id.0);
        srq.owner.withdraw(|kind| kind == AsyncEventKind::SrqLimit);
    }

    /// Also returns the number by which XRC senders name the SRQ, if it is for XRC.
    pub fn create_srq(
        &mut self,
        queue: ReceiveQueue,
        owner: Owner,
        xrc: Option<XrcBinding>,
    ) -> (SrqId, Option<u32>) {
        let Resources { srqs, slot, .. } = &mut self.resources;
        let id = SrqId(srqs.insert(Srq {
            queue,
            owner,
            limit: 0,
            xrc,
        }));
        (id, xrc.and(*slot).map(|slot| Srq::number(id, slot)))
    }

    pub fn srq(&mut self, id: SrqId) -> &mut Srq {
        &mut self.resources.srqs[id.0]
    }

    pub fn srqs(&self) -> impl Iterator<Item = (usize, &Srq)> {
        self.resources.srqs.iter()
    }

    /// Lets the lane's QPs complete on a CQ. With `None`, the CQ has been destroyed.
    pub fn set_cq(&mut self, id: CqId, completions: Option<Arc<Completions>>) {
        let own = &mut self.resources;
        own.withheld
            .retain(|it| it.2.is_none_or(|(cq, _)| cq != id));
        own.cqs.set(id, completions);
    }

    /// Tells the adversary that the program has armed a CQ.
    pub fn note_arming(&mut self, cq: CqId) {
        self.resources.note_arming(cq);
    }

    /// The registered memory, as the lane's QPs reach it.
    pub fn memory(&self) -> &RegionCache {
        &self.resources.regions
    }

    /// Makes the lane look a key up again, as its region has changed or gone.
    pub fn forget_region(&mut self, key: Key) {
        self.resources.regions.forget(key);
    }

    /// Names a queue that holds a work request with this key.
    pub fn user_of(&self, key: Key) -> Option<String> {
        let unpolled = (self.resources.observers.posts.as_ref()).and_then(|it| it.sender_of(key));
        let uses = |qp: &&QueuePair| qp.attributes().state != State::Error && qp.uses(key);
        let qpn = unpolled.or_else(|| Some(self.qps().find(uses)?.spec().qpn));
        let srq = || {
            self.srqs()
                .find(|(_, srq)| srq.queue.uses(key))
                .map(|_| "an SRQ".into())
        };
        qpn.map(|qpn| format!("QP {qpn}")).or_else(srq)
    }
}
