//! Completion queues and their channels.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::internal::Internal;
use rxe_rs_error::{Error, check_range, check_room};
use rxe_rs_lane::{Completions, LONGEST_MODERATION, Lane, Notify};

use rxe_rs_os as os;
use rxe_rs_os::NoFork;
use rxe_rs_os::checkers::sanitizers::{self, Baton};
use rxe_rs_os::log::{Library, calling_library};
use rxe_rs_progress::LaneSet;
use rxe_rs_recording::{self as recording, Count};
use rxe_rs_settings::Feature;
use rxe_rs_transport::{Completion, CqId, Status};

use super::context::Context;
use crate::events::EventQueue;
use crate::inventory::KnownCq;

/// A channel for completion events. Each event is the tag of a CQ that has a completion.
pub struct CompletionChannel(EventQueue<u64>);

impl CompletionChannel {
    pub fn new() -> Result<Self, Error> {
        Ok(Self(EventQueue::new()?))
    }

    /// The queue to wait on after [`CompletionQueue::arm`]. Its descriptor can be polled too.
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
    pub library: Library,
}

impl Context {
    /// `tag` names the CQ in its events, and must differ from that of other CQs.
    pub fn create_cq(
        &self,
        entries: u32,
        channel: Option<&CompletionChannel>,
        tag: u64,
    ) -> Result<CompletionQueue, Error> {
        let (channel, library) = (
            channel.map(|channel| channel.0.0.clone()),
            calling_library(),
        );
        let completions = Arc::new(Completions::new(self.owner(tag), channel));
        completions.resize(entries, self.device().limits().cq_entries)?;
        let cqs = &mut self.device().inventory()?.cqs;
        check_room("CQs", cqs.len(), self.device().limits().cqs)?;
        let id = CqId(cqs.insert(KnownCq {
            completions: completions.clone(),
            unacknowledged: None,
        }));
        Ok(CompletionQueue(Arc::new(Cq {
            context: self.clone(),
            id,
            completions,
            lanes: LaneSet::default(),
            asked: entries.into(),
            needed: 0.into(),
            library,
        })))
    }
}

impl CompletionQueue {
    /// The next completion, if there is one. It never waits, but sends and receives what is ready.
    pub fn poll(&self) -> Result<Option<Completion>, Error> {
        let mut next = None;
        self.poll_each(1, |completion| next = Some(*completion))?;
        Ok(next)
    }

    /// Passes up to `most` completions to `take`, and returns how many. It never waits.
    /// `take` runs under the CQ's lock, and so must not call the device.
    #[inline]
    pub fn poll_each(
        &self,
        most: usize,
        mut take: impl FnMut(&Completion),
    ) -> Result<usize, Error> {
        let Cq { context, lanes, .. } = &*self.0;
        let all = context.device().lanes();
        let taken = self.take(most, &mut take)?;
        if taken == 0 {
            match self.0.completions.expects_any() {
                true => all.await_steps(lanes),
                false => all.poll(lanes),
            }
            let taken = self.take(most, take)?;
            if taken == 0 && all.are_metered() {
                recording::process::add(Count::EmptyPolls, 1);
            }
            return Ok(taken);
        }
        if taken < most && all.have_waiting_posts(lanes) {
            all.poll(lanes);
        }
        Ok(taken)
    }

    /// As [`Self::poll_each`], but takes only what is already there.
    #[inline]
    pub fn take(&self, most: usize, mut take: impl FnMut(&Completion)) -> Result<usize, Error> {
        let (mut has_failure, lanes) = (false, &self.0.lanes);
        let taken = self.pop(most, |completion| {
            has_failure |= !matches!(completion.status, Status::Success | Status::Flushed);
            take(completion)
        })?;
        if taken != 0 {
            self.0.context.device().lanes().note_completion(lanes);
        }
        if has_failure {
            // The program may abort on seeing the error, so its explanation must be printed first.
            self.0.context.device().lanes().await_steps(lanes);
            os::log::catch_up();
        }
        Ok(taken)
    }

    #[inline]
    fn pop(&self, most: usize, mut take: impl FnMut(&Completion)) -> Result<usize, Error> {
        let device = self.0.context.device();
        // A forked child may find the lock held. A CQ that no lane serves is empty, and so not locked.
        device.check_not_inherited()?;
        if !self.0.completions.may_have_any() {
            return Ok(0);
        }
        let is_observed = device.strict().is_some() || device.lanes().are_metered();
        if !is_observed && !sanitizers::seek_races() {
            return self.0.completions.pop(most, take);
        }
        let mut taken = Vec::new();
        self.0.completions.pop(most, |it| taken.push(*it))?;
        if is_observed && !taken.is_empty() {
            let note = |lane: &mut Lane| lane.note_polled(&taken);
            (self.0.lanes.iter()).for_each(|lane| _ = device.lanes().driver(lane).with_lane(note));
            recording::process::write_places();
        }
        for completion in &taken {
            Baton::Qp(completion.qpn.get()).take();
            if completion.is_of_receive() {
                Baton::SharedQueues.take();
            }
            take(completion);
        }
        Ok(taken.len())
    }

    /// Stamps later completions with [`Device::clock`](crate::Device::clock).
    pub fn keep_time(&self) {
        let _ = self.0.with_completions(|it| it.stamp_with(os::clock));
    }

    /// Makes a full CQ drop its oldest completion for a new one, so that it never fails its QPs.
    pub fn ignore_overruns(&self) -> Result<(), Error> {
        self.0.context.device().require(Feature::CqOverwriting)?;
        self.0.with_completions(Completions::ignore_overruns)
    }

    /// Holds each event back until `count` completions have come, or `period` has passed since the
    /// first of them. The period is at most 4,095 µs. Zero ends the moderation, and a count of 0
    /// leaves it to the period alone. Polls see every completion at once.
    pub fn moderate(&self, count: u16, period: Duration) -> Result<(), Error> {
        self.0.context.device().require(Feature::CqModeration)?;
        let micros = |time: Duration| time.as_micros().try_into().unwrap_or(u32::MAX);
        check_range("cq_period", micros(period), 0, micros(LONGEST_MODERATION))?;
        self.0.with_completions(|it| it.moderate(count, period))
    }

    /// Asks for one event on the channel.
    pub fn arm(&self, notify: Notify) {
        Baton::Events.give();
        let _ = self.0.with_completions(|it| it.arm(notify));
        let device = self.0.context.device();
        if device.inside().settings().adversarial && self.0.lanes.iter().next().is_some() {
            let _ = (device.driver()).with_lane(|lane| lane.note_arming(self.0.id));
        }
        device.lanes().note_arming(&self.0.lanes);
    }

    fn set_counter(&self, count: Option<Box<dyn Fn() -> u32 + Send>>) {
        if let Ok(mut inventory) = self.0.context.device().inventory() {
            inventory.cqs[self.0.id.0].unacknowledged = count;
        }
    }

    /// How many completions the CQ holds, which is at least what was asked for.
    pub fn capacity(&self) -> u32 {
        self.0.with_completions(Completions::capacity).unwrap_or(0)
    }

    /// Changes the CQ's size. It fails if the CQ holds more completions than `entries`.
    pub fn resize(&self, entries: u32) -> Result<(), Error> {
        let most = self.0.context.device().limits().cq_entries;
        self.0.with_completions(|it| it.resize(entries, most))??;
        self.0.asked.store(entries, Relaxed);
        Ok(())
    }

    /// Whether any QP or XRC SRQ that completes on this CQ is left.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        self.set_counter(None);
    }
}

impl Cq {
    /// `fork` does not wait for a CQ's lock, which is on the fast path. A child may still use a CQ
    /// that no lane serves, so a call on such a CQ holds `fork` off.
    fn with_completions<R>(&self, call: impl FnOnce(&Completions) -> R) -> Result<R, Error> {
        self.context.device().check_not_inherited()?;
        let _no_fork = self.lanes.iter().next().is_none().then(NoFork::begin);
        Ok(call(&self.completions))
    }

    pub fn has_channel(&self) -> bool {
        self.completions.has_channel()
    }

    /// Lets the lane of this `index`, which the caller has locked, complete on the CQ.
    pub fn serve_from(&self, index: usize, lane: &mut Lane) {
        let all = self.context.device().lanes();
        all.add_cq((index, lane), &self.lanes, self.id, &self.completions);
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        let device = self.context.device();
        device.lanes().remove_cq(&self.lanes, self.id);
        if let Ok(mut inventory) = device.inventory() {
            inventory.cqs.remove(self.id.0);
            self.completions.withdraw_events();
        }
    }
}

/// Tells `rxe-rs stats` how to count the CQ's events that the program has read and not
/// acknowledged. `count` is not called once this handle has been dropped.
pub fn count_unacknowledged_by(queue: &CompletionQueue, count: impl Fn() -> u32 + Send + 'static) {
    queue.set_counter(Some(Box::new(count)));
}
