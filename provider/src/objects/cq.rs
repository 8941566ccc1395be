//! Completion queues and their channels.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rxe_rs_transport::{Completion, CqId};

use crate::engine::{Completions, Engine};
use crate::lanes::LaneSet;
use crate::{AsyncEventKind, Context, Error, EventQueue, Notify, limits};

/// Its events are the tags of the CQs that have a completion.
pub struct CompletionChannel(Arc<EventQueue<u64>>);

impl CompletionChannel {
    pub fn new() -> Result<Self, Error> {
        Ok(Self(Arc::new(EventQueue::new()?)))
    }

    /// Wait here after [`CompletionQueue::arm`], or poll its descriptor.
    pub fn events(&self) -> &EventQueue<u64> {
        &self.0
    }
}

/// Where finished work requests are reported. If it overruns, its QPs fail.
pub struct CompletionQueue(pub(super) Arc<Cq>);

pub(super) struct Cq {
    pub context: Context,
    pub id: CqId,
    completions: Arc<Completions>,
    pub lanes: LaneSet,
    /// For strict mode: the size that was asked for, and the depths of its queues together.
    pub asked: AtomicU32,
    pub needed: AtomicU64,
}

impl Context {
    /// `tag` names the CQ in its events, and must differ from that of other CQs.
    pub fn create_cq(
        &self,
        entries: u32,
        channel: Option<&CompletionChannel>,
        tag: u64,
    ) -> Result<CompletionQueue, Error> {
        let completions = Arc::new(Completions::new(
            self.owner(tag),
            channel.map(|channel| channel.0.clone()),
        ));
        completions.resize(entries, self.device().settings().limits.cq_entries)?;
        let cqs = &mut self.device().census()?.cqs;
        limits::check_room("CQs", cqs.len(), limits::CQS)?;
        self.device().counts().cqs.fetch_add(1, Relaxed);
        let id = CqId(cqs.insert(()));
        Ok(CompletionQueue(Arc::new(Cq {
            context: self.clone(),
            id,
            completions,
            lanes: LaneSet::default(),
            asked: entries.into(),
            needed: 0.into(),
        })))
    }
}

impl CompletionQueue {
    /// The next completion, if there is one. It never waits, and it moves the device on.
    pub fn poll(&self) -> Result<Option<Completion>, Error> {
        let mut next = None;
        self.poll_each(1, |completion| next = Some(*completion))?;
        Ok(next)
    }

    /// Passes up to `most` completions to `take`, and returns how many. It never waits.
    /// `take` runs under the CQ's lock, and so must not call the device.
    #[inline]
    #[doc(hidden)]
    pub fn poll_each(
        &self,
        most: usize,
        mut take: impl FnMut(&Completion),
    ) -> Result<usize, Error> {
        let Cq { context, lanes, .. } = &*self.0;
        let all = context.device().lanes();
        let taken = self.take(most, &mut take)?;
        if taken == 0 {
            all.poll(lanes);
            return self.take(most, take);
        }
        if taken < most && all.have_batched_posts(lanes) {
            all.poll(lanes);
        }
        Ok(taken)
    }

    /// As [`Self::poll_each`], but takes only what is already there.
    #[inline]
    #[doc(hidden)]
    pub fn take(&self, most: usize, mut take: impl FnMut(&Completion)) -> Result<usize, Error> {
        let device = self.0.context.device();
        let Some(strict) = device.strict() else {
            return self.0.completions.pop(most, take);
        };
        let mut taken = Vec::new();
        self.0
            .completions
            .pop(most, |completion| taken.push(*completion))?;
        for completion in &taken {
            strict.note_polled(device, completion);
            take(completion);
        }
        Ok(taken.len())
    }

    /// Stamps later completions with [`Device::clock`](crate::Device::clock).
    #[doc(hidden)]
    pub fn keep_time(&self) {
        self.0.completions.keep_time();
    }

    /// Asks for one event on the channel.
    pub fn arm(&self, notify: Notify) {
        self.0.completions.arm(notify);
        self.0.context.device().lanes().hand_back(&self.0.lanes);
    }

    /// At least what was asked for.
    pub fn capacity(&self) -> u32 {
        self.0.completions.capacity()
    }

    /// It cannot shrink below the completions that it holds.
    pub fn resize(&self, entries: u32) -> Result<(), Error> {
        let most = self.0.context.device().settings().limits.cq_entries;
        self.0.completions.resize(entries, most)?;
        self.0.asked.store(entries, Relaxed);
        Ok(())
    }

    /// Whether any QP or XRC SRQ of it is left.
    #[doc(hidden)]
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Cq {
    /// Lets the locked `lane` complete on it.
    pub fn serve_from(&self, lane: usize, engine: &mut Engine) {
        if self.lanes.iter().all(|known| known != lane) {
            self.lanes.insert(lane);
            self.context.device().lanes().loads[lane].fetch_add(1, Relaxed);
            engine.resources.add_cq(self.id, &self.completions);
        }
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        let device = self.context.device();
        for lane in self.lanes.iter() {
            if let Ok(mut engine) = device.lanes().drivers[lane].lock_quietly() {
                device.lanes().loads[lane].fetch_sub(1, Relaxed);
                engine.resources.cqs[self.id.0] = None;
            }
        }
        if let Ok(mut census) = device.census() {
            census.cqs.remove(self.id.0);
            device.counts().cqs.fetch_sub(1, Relaxed);
            let Completions { owner, channel, .. } = &*self.completions;
            owner.withdraw(|kind| kind == AsyncEventKind::CqOverrun);
            if let Some(channel) = channel {
                channel.withdraw(|&tag| tag == owner.tag);
            }
        }
    }
}
