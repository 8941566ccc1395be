//! Queue pairs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rxe_rs_packet::{Gid, Qpn, Service};
use rxe_rs_transport::{AttributeMask, Attributes, Capacity, QpSpec, SendRequest, Sge, State};

use super::cq::Cq;
use super::pd::Pd;
use super::srq::Srq;
use crate::engine::{Driver, Engine, Locked};
use crate::limits::Limits;
use crate::sharing::Slot;
use crate::strict;
use crate::{
    CompletionQueue, Device, Error, ProtectionDomain, SharedReceiveQueue, Terms, XrcDomain, limits,
};

/// NICs always grant some inline space, and programs use it without asking.
const LEAST_INLINE: u32 = 64;

/// What a QP is made with. With an SRQ it has no receive queue of its own.
#[non_exhaustive]
pub struct QpInit<'a> {
    pub service: Service,
    pub send_cq: &'a CompletionQueue,
    pub receive_cq: &'a CompletionQueue,
    pub srq: Option<&'a SharedReceiveQueue>,
    pub capacity: Capacity,
    pub signal_all: bool,
    /// Names the QP in its events, and must differ from that of other QPs.
    pub tag: u64,
}

impl<'a> QpInit<'a> {
    /// One CQ for both queues, no SRQ, and completions only for signalled sends.
    pub fn new(service: Service, cq: &'a CompletionQueue, capacity: Capacity, tag: u64) -> Self {
        Self {
            service,
            send_cq: cq,
            receive_cq: cq,
            srq: None,
            capacity,
            signal_all: false,
            tag,
        }
    }

    fn granted(&self, most: &Limits) -> Result<Capacity, Error> {
        let asked = self.capacity;
        let grant = |what, given, least: u32, most: u32| {
            limits::check(what, given, 0, most).map(|()| given.max(least.min(most)))
        };
        let has_receives = self.srq.is_none() && self.service != Service::Xrc;
        let own = |granted| if has_receives { granted } else { Ok(0) };
        Ok(Capacity {
            sends: grant("max_send_wr", asked.sends, 0, most.work_requests)?,
            send_sges: grant("max_send_sge", asked.send_sges, 1, most.sges)?,
            inline: grant(
                limits::INLINE_NAME,
                asked.inline,
                LEAST_INLINE,
                most.inline_bytes,
            )?,
            receives: own(grant("max_recv_wr", asked.receives, 0, most.work_requests))?,
            receive_sges: own(grant("max_recv_sge", asked.receive_sges, 1, most.sges))?,
        })
    }
}

type Queues = (Option<[Arc<Cq>; 2]>, Option<Arc<Srq>>);

/// A send queue and a receive queue. Threads may share it.
pub struct QueuePair {
    qpn: Qpn,
    service: Service,
    capacity: Capacity,
    /// For an XRC target, its XRC domain.
    pd: Arc<Pd>,
    lane: usize,
    tag: u64,
    queues: Queues,
    /// For strict mode: the depths of the send and the receive queue, once each has been used.
    counted: [AtomicU32; 2],
}

impl ProtectionDomain {
    /// It starts in RESET. [`CmId::bring_up`](crate::CmId::bring_up) or [`QueuePair::modify`] readies it.
    pub fn create_qp(&self, init: &QpInit) -> Result<QueuePair, Error> {
        let device = self.context().device();
        let (cqs, srq) = (
            [init.send_cq, init.receive_cq].map(|cq| cq.0.clone()),
            init.srq.map(|srq| srq.0.clone()),
        );
        let mut contexts = cqs
            .iter()
            .map(|cq| &cq.context)
            .chain(srq.iter().map(|srq| &srq.pd.context));
        contexts.try_for_each(|context| device.check_same(context.device()))?;
        if srq.as_ref().is_some_and(|srq| srq.xrc.is_some()) {
            return Err(Error::XrcSrq);
        }
        let spec = QpSpec {
            qpn: Qpn::default(),
            service: init.service,
            pd: self.0.number,
            xrc_domain: None,
            send_cq: Some(init.send_cq.0.id),
            receive_cq: Some(init.receive_cq.0.id),
            srq: srq.as_ref().map(|srq| srq.id),
            capacity: init.granted(&device.settings().limits)?,
            signal_all: init.signal_all,
            port_mtu: device.port().active_mtu,
        };
        QueuePair::new(&self.0, spec, init.tag, (Some(cqs), srq))
    }
}

impl XrcDomain {
    /// The receiving end of an XRC connection. [`ProtectionDomain::create_qp`] makes the sending end.
    pub fn create_target(&self, tag: u64) -> Result<QueuePair, Error> {
        let spec = QpSpec::xrc_target(self.0.number, self.0.device().port().active_mtu);
        QueuePair::new(&self.0, spec, tag, (None, None))
    }

    /// Another handle to one of this process's targets, which lives as long as any of them.
    pub fn open_target(&self, qpn: Qpn, tag: u64) -> Result<QueuePair, Error> {
        let mut engine = self.0.lock()?;
        if engine.slot().is_none_or(|slot| slot != Slot::of(qpn)) {
            return Err(Error::OtherProcess(qpn));
        }
        if !engine
            .qps
            .add_owner(qpn, self.0.number, self.0.context.owner(tag))
        {
            return Err(Error::NoSuchTarget(qpn));
        }
        Ok(QueuePair {
            qpn,
            service: Service::Xrc,
            capacity: Capacity::default(),
            pd: self.0.clone(),
            lane: 0,
            tag,
            queues: (None, None),
            counted: Default::default(),
        })
    }
}

/// A QP joins the lane of its CQs, if they have one.
fn choose_lane(device: &Device, queues: &Queues) -> Result<usize, Error> {
    let (Some(cqs), None) = queues else {
        return Ok(0);
    };
    if let Some(lane) = cqs.iter().flat_map(|cq| cq.lanes.iter()).next() {
        return Ok(lane);
    }
    let lane = device.lanes().least_loaded()?;
    // The first lane serves if there is no slot or descriptor for another.
    Ok(device.join_lane(lane).map_or(0, |()| lane))
}

/// Send requests that leave together when this is dropped. It holds the lock of the QP's lane.
pub struct SendBatch<'a> {
    engine: Locked<'a>,
    pair: &'a QueuePair,
}

impl SendBatch<'_> {
    /// Fails unless the queue has room for `count` more.
    pub fn reserve(&mut self, count: usize) -> Result<(), Error> {
        let Engine { qps, resources, .. } = &mut *self.engine;
        qps.with(self.pair.qpn, resources, |qp, host| {
            qp.reserve_sends(count, host)
        })
        .transpose()?;
        Ok(())
    }

    #[inline]
    pub fn post(&mut self, request: &SendRequest) -> Result<(), Error> {
        let Engine { qps, resources, .. } = &mut *self.engine;
        qps.with(self.pair.qpn, resources, |qp, host| {
            qp.post_send(request, host)
        })
        .transpose()?;
        if let Some(strict) = self.pair.pd.device().strict() {
            self.pair.note_use(0, self.pair.capacity.sends);
            strict.note_post(&self.engine, self.pair.lane, self.pair.qpn, request);
        }
        Ok(())
    }
}

impl QueuePair {
    fn new(pd: &Arc<Pd>, spec: QpSpec, tag: u64, queues: Queues) -> Result<Self, Error> {
        let device = pd.device();
        device.join_network()?;
        let lane = choose_lane(device, &queues)?;
        {
            let qps = &mut device.census()?.qps;
            limits::check_room("QPs", *qps, limits::QPS)?;
            *qps += 1;
        }
        let mut engine = device.lanes().drivers[lane].lock_quietly()?;
        queues
            .0
            .iter()
            .flatten()
            .for_each(|cq| cq.serve_from(lane, &mut engine));
        let created = engine.create_qp(spec, pd.context.owner(tag));
        drop(engine);
        device.census()?.qps -= usize::from(created.is_err());
        let qpn = created?;
        Ok(Self {
            lane,
            tag,
            qpn,
            service: spec.service,
            capacity: spec.capacity,
            pd: pd.clone(),
            queues,
            counted: Default::default(),
        })
    }

    /// Programs ask for a queue that they never use, so one counts against its CQ only from here.
    #[cold]
    fn note_use(&self, queue: usize, depth: u32) {
        if let (Some(cqs), 0) = (&self.queues.0, self.counted[queue].swap(depth, Relaxed)) {
            let needed = cqs[queue].needed.fetch_add(depth.into(), Relaxed) + u64::from(depth);
            strict::check_cq_size(cqs[queue].asked.load(Relaxed), needed);
        }
    }

    /// The number by which peers reach it.
    pub fn qpn(&self) -> Qpn {
        self.qpn
    }

    /// Terms for the CM that suit most programs: the most retries, and as many READs as the device takes.
    pub fn terms(&self) -> Terms {
        let (mut terms, reads) = (Terms::default(), self.pd.device().settings().limits.reads);
        (terms.qpn, terms.has_srq) = (self.qpn, self.queues.1.is_some());
        (terms.initiator_depth, terms.responder_resources) = (reads, reads);
        (terms.retries, terms.rnr_retries) = (7, 7);
        terms
    }

    pub fn service(&self) -> Service {
        self.service
    }

    /// At least what was asked for.
    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    #[inline]
    fn driver(&self) -> &Driver {
        &self.pd.device().lanes().drivers[self.lane]
    }

    /// As they are now, with its state.
    pub fn attributes(&self) -> Result<Attributes, Error> {
        let Engine { qps, resources, .. } = &mut *self.driver().lock_quietly()?;
        Ok(qps
            .with(self.qpn, resources, |qp, _| *qp.attributes())
            .unwrap_or_default())
    }

    /// Takes the attributes that `mask` names. On an error nothing changes.
    pub fn modify(&self, attributes: &Attributes, mask: AttributeMask) -> Result<(), Error> {
        let active = self.pd.context.device().port().active_mtu;
        if mask.contains(AttributeMask::PATH_MTU) && attributes.mtu > active {
            return Err(Error::MtuAboveActive {
                asked: attributes.mtu,
                active,
            });
        }
        let device = self.pd.device();
        let reads = [
            (
                AttributeMask::MAX_QP_RD_ATOMIC,
                "max_rd_atomic",
                attributes.max_rd_atomic,
            ),
            (
                AttributeMask::MAX_DEST_RD_ATOMIC,
                "max_dest_rd_atomic",
                attributes.max_dest_rd_atomic,
            ),
        ];
        for (_, name, given) in reads.into_iter().filter(|(bit, ..)| mask.contains(*bit)) {
            limits::check(name, given.into(), 0, device.settings().limits.reads.into())?;
        }
        self.driver()
            .lock()?
            .modify_qp(self.qpn, attributes, mask)?;
        if let Some(strict) = device.strict() {
            let now = self.attributes()?;
            if matches!(now.state, State::Reset | State::Error) {
                strict.forget(self.qpn);
            } else if mask.intersects(AttributeMask::RQ_PSN | AttributeMask::SQ_PSN) {
                strict::compare_with_peer(device, self.qpn, &now);
            }
        }
        Ok(())
    }

    /// Makes a UD QP receive a multicast group's datagrams. Attaching twice changes nothing.
    pub fn attach_multicast(&self, group: Gid) -> Result<(), Error> {
        if self.service != Service::Ud || !group.is_multicast() {
            return Err(Error::Group(group));
        }
        let ifindex = self.pd.context.device().port().ifindex;
        let join = || {
            self.driver()
                .lock_quietly()?
                .qps
                .groups
                .attach(group, self.qpn, ifindex)
        };
        self.pd.device().census()?.attach(group, self.qpn, join)
    }

    /// Fails unless it is attached.
    pub fn detach_multicast(&self, group: Gid) -> Result<(), Error> {
        if !self.pd.device().census()?.detach(Some(group), self.qpn) {
            return Err(Error::Group(group));
        }
        self.driver()
            .lock_quietly()?
            .qps
            .groups
            .detach(Some(group), self.qpn);
        Ok(())
    }

    /// Whether it is attached to a multicast group.
    #[doc(hidden)]
    pub fn is_attached(&self) -> bool {
        self.pd
            .device()
            .census()
            .is_ok_and(|census| census.is_attached(self.qpn))
    }

    #[inline]
    #[doc(hidden)]
    pub fn send_batch(&self) -> Result<SendBatch<'_>, Error> {
        Ok(SendBatch {
            engine: self.driver().lock_to_post()?,
            pair: self,
        })
    }

    /// Needs RTS. The request keeps its slot until its completion, or a later one, is polled.
    pub fn post_send(&self, request: &SendRequest) -> Result<(), Error> {
        self.send_batch()?.post(request)
    }

    /// `id` comes back in the completion. A datagram's first 40 bytes are its GRH.
    #[inline]
    pub fn post_receive(&self, id: u64, sges: &[Sge]) -> Result<(), Error> {
        let mut engine = self.driver().lock_quietly()?;
        let Engine { qps, resources, .. } = &mut *engine;
        qps.with(self.qpn, resources, |qp, host| {
            qp.post_receive(id, sges, host)
        })
        .transpose()?;
        engine.receive_was_posted();
        if self.pd.device().strict().is_some() {
            self.note_use(1, self.capacity.receives);
        }
        Ok(())
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        for (cq, counted) in self.queues.0.iter().flatten().zip(&self.counted) {
            cq.needed.fetch_sub(counted.load(Relaxed).into(), Relaxed);
        }
        if let Some(strict) = self.pd.device().strict() {
            strict.forget(self.qpn);
            strict::withdraw(self.pd.device(), self.qpn);
        }
        let owner = self.pd.context.owner(self.tag);
        let is_gone = self
            .driver()
            .lock()
            .is_ok_and(|mut engine| engine.destroy_qp(self.qpn, &owner));
        if is_gone && let Ok(mut census) = self.pd.device().census() {
            census.qps -= 1;
            census.detach(None, self.qpn);
        }
    }
}
