//! A CQ's contents. They have their own lock, so that polling never waits for the lane.

use std::collections::VecDeque;
use std::ops::Index;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rxe_rs_error::{Error, check_range};
use rxe_rs_link::AsyncEventKind;
use rxe_rs_os::log::{Kind, Weight, defer};
use rxe_rs_os::{Awaited, EventQueue, ReadyList, lock};
use rxe_rs_packet::Qpn;
use rxe_rs_transport::{Completion, CqId, Status};

use crate::moderation::{Moderation, Wait};
use crate::owner::Owner;

/// Which completion raises the next event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notify {
    /// A solicited message or an error.
    Solicited,
    Any,
}

impl Notify {
    #[inline]
    fn is_met_by(self, completion: &Completion) -> bool {
        self == Self::Any || completion.solicited || completion.status != Status::Success
    }
}

/// Where the lane's completion events go. A thread that drives the lane inside its own wait gets
/// them through a list, which saves it the system calls on the channel.
#[derive(Default)]
pub struct Waiter {
    pub awaited: Option<Awaited>,
    pub ready: Arc<ReadyList>,
    /// A moderated CQ leaves here the wait that its latest completion has begun.
    pub(crate) begun: Option<Wait>,
}

impl Waiter {
    #[inline]
    fn raise(&self, channel: &Arc<EventQueue<u64>>, tag: u64) {
        match self.awaited {
            Some(awaited) => self.ready.push(awaited, channel, tag),
            None => channel.push(tag),
        }
    }
}

pub struct CqState {
    pub capacity: u32,
    pub unpolled: usize,
    pub armed: Option<Notify>,
    pub was_ever_armed: bool,
    pub channel: Option<Arc<EventQueue<u64>>>,
}

#[derive(Debug, Default)]
struct Contents {
    /// Each entry has a ticket, which counts the completions that the CQ has had before it.
    entries: VecDeque<(u64, Completion)>,
    capacity: u32,
    next_ticket: u64,
    armed: Option<Notify>,
    was_ever_armed: bool,
    /// The first ticket that the adversary keeps from the program.
    withheld_from: Option<u64>,
    has_overrun: bool,
    /// A full CQ drops its oldest entry, and raises no error.
    overwrites: bool,
    moderation: Option<Moderation>,
    /// The clock for the completions' timestamps, if the program has asked for them.
    clock: Option<fn() -> u64>,
    /// The QPs that were reset or destroyed, each with the first ticket that came after. Their
    /// earlier entries are skipped, since searching for them would cost each QP the whole queue.
    forgotten: FxHashMap<Qpn, u64>,
}

impl Contents {
    fn is_forgotten(forgotten: &FxHashMap<Qpn, u64>, entry: &(u64, Completion)) -> bool {
        (forgotten.get(&entry.1.qpn)).is_some_and(|&end| entry.0 < end)
    }

    /// Drops forgotten entries from the front, so that the first entry is one to deliver.
    #[inline]
    fn skip_forgotten(&mut self) {
        if !self.forgotten.is_empty() {
            let is_forgotten = |entry: &mut _| Self::is_forgotten(&self.forgotten, entry);
            while self.entries.pop_front_if(is_forgotten).is_some() {}
            if self.entries.is_empty() {
                self.forgotten = FxHashMap::default();
            }
        }
    }

    /// Drops all forgotten entries, and returns how many are left to deliver.
    fn remove_forgotten(&mut self) -> usize {
        let forgotten = std::mem::take(&mut self.forgotten);
        if !forgotten.is_empty() {
            self.entries
                .retain(|entry| !Self::is_forgotten(&forgotten, entry));
        }
        self.entries.len()
    }
}

#[derive(Debug)]
pub struct Completions {
    contents: Mutex<Contents>,
    may_have_any: AtomicBool,
    /// How many completions of receives a lane keeps back until their ACKs have left.
    expected: AtomicU32,
    owner: Owner,
    channel: Option<Arc<EventQueue<u64>>>,
}

impl Completions {
    pub fn new(owner: Owner, channel: Option<Arc<EventQueue<u64>>>) -> Self {
        Self {
            contents: Mutex::default(),
            may_have_any: false.into(),
            expected: 0.into(),
            owner,
            channel,
        }
    }

    /// Rounds the size up as NICs do, since programs have come to rely on the extra room.
    pub fn resize(&self, entries: u32, most: u32) -> Result<(), Error> {
        let mut contents = lock(&self.contents);
        let least = (contents.remove_forgotten() as u32).max(1);
        check_range("CQ entries", entries, least, most)?;
        contents.capacity = ((entries + 1).next_power_of_two() - 1).min(most);
        Ok(())
    }

    pub fn has_channel(&self) -> bool {
        self.channel.is_some()
    }

    /// Takes back the unread events of a CQ that is being destroyed, since they would name nothing.
    pub fn withdraw_events(&self) {
        self.owner
            .withdraw(|kind| kind == AsyncEventKind::CqOverrun);
        if let Some(channel) = &self.channel {
            channel.withdraw(|&tag| tag == self.owner.tag);
        }
    }

    pub fn stamp_with(&self, clock: fn() -> u64) {
        lock(&self.contents).clock = Some(clock);
    }

    pub fn ignore_overruns(&self) {
        lock(&self.contents).overwrites = true;
    }

    /// An event that the earlier setting was holding back is raised now.
    pub fn moderate(&self, count: u16, period: Duration) {
        let mut contents = lock(&self.contents);
        let earlier = std::mem::replace(&mut contents.moderation, Moderation::new(count, period));
        if earlier.is_some_and(|it| it.is_waiting()) {
            self.fire(contents, &Waiter::default());
        }
    }

    pub fn capacity(&self) -> u32 {
        lock(&self.contents).capacity
    }

    #[inline]
    pub(crate) fn expect_one(&self) {
        self.expected.fetch_add(1, Relaxed);
    }

    /// Undoes one [`Self::expect_one`], once that completion has been pushed.
    #[inline]
    pub(crate) fn settle_one(&self) {
        self.expected.fetch_sub(1, Release);
    }

    /// Whether a lane is about to add a completion whose ACK the peer may have already. A poll that
    /// finds nothing must then wait for the lane, as a NIC has both ready at once.
    #[inline]
    pub fn expects_any(&self) -> bool {
        self.expected.load(Acquire) != 0
    }

    /// Returns the ticket, or `None` if the completion is lost to an overrun.
    pub(crate) fn push(&self, completion: &Completion, waiter: &mut Waiter) -> Option<u64> {
        let mut contents = lock(&self.contents);
        self.may_have_any.store(true, Relaxed);
        let capacity = contents.capacity as usize;
        let is_full = contents.entries.len() == capacity && contents.remove_forgotten() == capacity;
        if (is_full || contents.has_overrun) && !self.overrun(&mut contents, completion.qpn) {
            return None;
        }
        let ticket = contents.next_ticket;
        contents.next_ticket += 1;
        let mut completion = *completion;
        if let Some(clock) = contents.clock {
            completion.timestamp = clock();
        }
        contents.entries.push_back((ticket, completion));
        match (contents.armed, &contents.moderation) {
            _ if contents.withheld_from.is_some() => {}
            (None, _) => {}
            (Some(armed), Some(_)) => {
                self.count_towards_event(contents, armed.is_met_by(&completion), waiter)
            }
            (Some(armed), None) if armed.is_met_by(&completion) => self.fire(contents, waiter),
            (Some(_), None) => {}
        }
        Some(ticket)
    }

    /// Takes a completion for which there is no room. Returns whether it has made room.
    #[cold]
    fn overrun(&self, contents: &mut Contents, qpn: Qpn) -> bool {
        let capacity = contents.capacity;
        let explain = |outcome: &'static str| {
            defer(Weight::Mistake, Kind::new("overrun", outcome), || {
                format!(
                    "a CQ of {capacity} entries overruns with a completion of QP {qpn}, so {outcome}: poll sooner, or make it as large as its queues together"
                )
            })
        };
        if contents.overwrites {
            explain("its oldest completion is lost, as IGNORE_OVERRUN allows");
            contents.entries.pop_front();
        } else if !std::mem::replace(&mut contents.has_overrun, true) {
            explain("it raises IBV_EVENT_CQ_ERR and its QPs fail");
            self.owner.raise(AsyncEventKind::CqOverrun);
        }
        contents.overwrites
    }

    /// Moderates the event for the newest entry, which `is_met` if the CQ is armed for its kind.
    fn count_towards_event(
        &self,
        mut contents: MutexGuard<Contents>,
        is_met: bool,
        waiter: &mut Waiter,
    ) {
        let ticket = contents.next_ticket - 1;
        if let Some(moderation) = &mut contents.moderation {
            waiter.begun = is_met.then(|| moderation.begin(ticket)).flatten();
            if moderation.end_by_count(ticket) {
                self.fire(contents, waiter);
            }
        }
    }

    /// Raises the event that has been held back since this ticket, if it is still held back.
    pub(crate) fn end_wait(&self, ticket: u64, waiter: &Waiter) {
        let mut contents = lock(&self.contents);
        if (contents.moderation.as_mut()).is_some_and(|it| it.end_by_time(ticket)) {
            self.fire(contents, waiter);
        }
    }

    /// Disarms the CQ and raises its event.
    #[inline]
    fn fire(&self, mut contents: MutexGuard<Contents>, waiter: &Waiter) {
        let was_armed = contents.armed.take().is_some();
        drop(contents);
        if let Some(channel) = self.channel.as_ref().filter(|_| was_armed) {
            waiter.raise(channel, self.owner.tag);
        }
    }

    /// Raises the event if an entry with ticket `first` or later is of the kind that the CQ is
    /// armed for.
    fn announce(&self, contents: MutexGuard<Contents>, first: u64) {
        let mut news = (contents.entries.iter().rev()).take_while(|(ticket, _)| *ticket >= first);
        if (contents.armed).is_some_and(|armed| news.any(|(_, it)| armed.is_met_by(it))) {
            self.fire(contents, &Waiter::default());
        }
    }

    /// Hides later completions from polls, and raises no event for them, until [`Self::release`].
    pub(crate) fn withhold_next(&self) {
        let contents = &mut *lock(&self.contents);
        contents.withheld_from.get_or_insert(contents.next_ticket);
    }

    pub(crate) fn release(&self) {
        let mut contents = lock(&self.contents);
        if let Some(first) = contents.withheld_from.take() {
            self.announce(contents, first);
        }
    }

    pub(crate) fn announce_contents(&self) {
        self.announce(lock(&self.contents), 0);
    }

    pub fn state(&self) -> CqState {
        let mut contents = lock(&self.contents);
        CqState {
            capacity: contents.capacity,
            unpolled: contents.remove_forgotten(),
            armed: contents.armed,
            was_ever_armed: contents.was_ever_armed,
            channel: self.channel.clone(),
        }
    }

    /// While this is false the CQ is empty, so a poll can return without taking the lock.
    #[inline]
    pub fn may_have_any(&self) -> bool {
        self.may_have_any.load(Relaxed)
    }

    #[inline(always)]
    pub fn pop(&self, most: usize, mut take: impl FnMut(&Completion)) -> Result<usize, Error> {
        let mut contents = lock(&self.contents);
        if contents.entries.is_empty() && contents.has_overrun {
            return Err(Error::Overrun);
        }
        let mut count = 0;
        while count < most
            && let Some((ticket, completion)) = contents.entries.front()
            && contents.withheld_from.is_none_or(|first| *ticket < first)
        {
            take(completion);
            contents.entries.pop_front();
            contents.skip_forgotten();
            count += 1;
        }
        let may_have_any = !contents.entries.is_empty() || contents.has_overrun;
        self.may_have_any.store(may_have_any, Relaxed);
        Ok(count)
    }

    /// Every ticket below this has been polled.
    pub(crate) fn polled(&self) -> u64 {
        let contents = lock(&self.contents);
        (contents.entries.front()).map_or(contents.next_ticket, |&(ticket, _)| ticket)
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.expects_any() && lock(&self.contents).entries.is_empty()
    }

    pub fn arm(&self, notify: Notify) {
        let mut contents = lock(&self.contents);
        contents.armed = contents.armed.max(Some(notify));
        contents.was_ever_armed = true;
    }

    /// Removes the completions of a QP that is reset or destroyed, as a NIC's driver does.
    pub fn forget(&self, qpn: Qpn) {
        let contents = &mut *lock(&self.contents);
        contents.forgotten.insert(qpn, contents.next_ticket);
        contents.skip_forgotten();
        if contents.forgotten.len() > contents.entries.len() {
            contents.remove_forgotten();
        }
    }
}

/// The CQs that one lane's QPs have used, indexed by the device's number for each.
#[derive(Default)]
pub struct Cqs(Vec<Option<Arc<Completions>>>);

impl Cqs {
    pub(crate) fn get(&self, id: CqId) -> Option<&Completions> {
        self.0.get(id.0)?.as_deref()
    }

    pub fn set(&mut self, id: CqId, completions: Option<Arc<Completions>>) {
        self.0.resize(self.0.len().max(id.0 + 1), None);
        self.0[id.0] = completions;
    }
}

impl Index<CqId> for Cqs {
    type Output = Completions;

    #[inline]
    fn index(&self, id: CqId) -> &Completions {
        self.0[id.0].as_ref().expect("a CQ outlives its QPs")
    }
}
