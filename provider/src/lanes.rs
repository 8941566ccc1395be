//! A device's engines. QPs that share no CQ go to different ones, so their threads share no lock.
//!
//! To the host each lane is one more process on the port, with a slot and sockets of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use crate::engine::Driver;
use crate::{Error, Port, Settings};

const COUNT: usize = 4;
/// Slots are few, and each costs every other some descriptors. So a busy port gives no more lanes.
const CROWD: usize = 16;
/// After this many fruitless polls, each further one offers its core to the peer.
const POLLS_BEFORE_YIELDING: u32 = 256;

/// The lanes whose QPs complete on one CQ, as bits.
#[derive(Debug, Default)]
pub(crate) struct LaneSet(AtomicU8);

impl LaneSet {
    pub fn insert(&self, lane: usize) {
        self.0.fetch_or(1 << lane, Relaxed);
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = usize> + use<> {
        members(self.0.load(Relaxed))
    }
}

#[inline]
fn members(mut bits: u8) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

/// The first lane also has the CM, the MAD agents and the SRQs.
pub(crate) struct Lanes {
    pub drivers: [Arc<Driver>; COUNT],
    joined: LaneSet,
    /// The thread that last polled each.
    pollers: [AtomicUsize; COUNT],
    /// The CQs that each serves.
    pub loads: [AtomicUsize; COUNT],
}

impl Lanes {
    pub fn new(driver: impl FnMut(usize) -> Arc<Driver>) -> Self {
        Self {
            drivers: std::array::from_fn(driver),
            joined: LaneSet::default(),
            pollers: Default::default(),
            loads: Default::default(),
        }
    }

    pub fn join(
        &self,
        lane: usize,
        settings: &Settings,
        read_port: impl FnOnce() -> Arc<Port>,
    ) -> Result<(), Error> {
        self.drivers[lane].join_network(settings, read_port)?;
        self.joined.insert(lane);
        Ok(())
    }

    /// The lane for a QP whose CQs have none.
    pub fn least_loaded(&self) -> Result<usize, Error> {
        let is_crowded = self.drivers[0].lock_quietly()?.neighbours() >= CROWD;
        let choices = members(if is_crowded {
            self.joined.0.load(Relaxed)
        } else {
            u8::MAX
        });
        let least = (choices.take(COUNT)).min_by_key(|&lane| self.loads[lane].load(Relaxed));
        Ok(least.unwrap_or(0))
    }

    /// The lanes outside `own` that rely on this thread's polling.
    #[inline]
    fn others_of_this_thread(&self, own: &LaneSet) -> impl Iterator<Item = &Driver> {
        members(self.joined.0.load(Relaxed) & !own.0.load(Relaxed))
            .filter(|&lane| self.pollers[lane].load(Relaxed) == this_thread())
            .map(|lane| &*self.drivers[lane])
    }

    /// Takes a turn of a CQ's lanes. What the CQ waits for may need this thread's others too.
    #[inline]
    pub fn poll(&self, lanes: &LaneSet) {
        let mut idle_polls = u32::MAX;
        for lane in lanes.iter() {
            if self.pollers[lane].load(Relaxed) != this_thread() {
                self.pollers[lane].store(this_thread(), Relaxed);
            }
            idle_polls = idle_polls.min(self.drivers[lane].poll());
        }
        if idle_polls != 0 {
            let others = self.others_of_this_thread(lanes);
            idle_polls = others.map(Driver::poll).fold(idle_polls, u32::min);
        }
        if idle_polls > POLLS_BEFORE_YIELDING {
            rustix::thread::sched_yield();
        }
    }

    #[inline]
    pub fn have_batched_posts(&self, lanes: &LaneSet) -> bool {
        (lanes.iter()).any(|lane| self.drivers[lane].has_batched_posts())
    }

    /// The thread is about to wait for a CQ's event.
    pub fn hand_back(&self, lanes: &LaneSet) {
        let own = lanes.iter().map(|lane| &*self.drivers[lane]);
        (own.chain(self.others_of_this_thread(lanes))).for_each(Driver::hand_back);
    }
}
