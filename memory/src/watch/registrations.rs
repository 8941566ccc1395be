//! Finds registrations whose memory has been unmapped and mapped again. A NIC keeps the old pages.
//!
//! glibc's `free` unmaps without calling any function that could be replaced, so the mappings
//! themselves are marked, and looked at whenever the process has had a page fault.

use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rxe_rs_os::log::{Kind, Stack, defer_finding};
use rxe_rs_os::{Mapping, page_faults};
use rxe_rs_packet::{Key, Qpn};

use crate::region::Region;

/// Looking may take this long at a stretch, and a quarter of the time in the long run.
const ALLOWANCE: Duration = Duration::from_secs(1);
const SHARE: u32 = 4;

#[derive(Debug)]
struct Registration {
    /// The parts that are still in their first mappings.
    intact: Vec<Range<usize>>,
    stack: Option<Stack>,
}

#[derive(Debug, Default)]
pub struct Registrations {
    all: FxHashMap<Key, Registration>,
    /// In order, with neighbours joined.
    marked: Vec<Range<usize>>,
    /// At the last look.
    page_faults: i64,
    /// When the looks so far will have had no more than their share.
    paid_at: Option<Instant>,
}

fn covers(ranges: &[Range<usize>], part: &Range<usize>) -> bool {
    (ranges.iter()).any(|range| range.start <= part.start && part.end <= range.end)
}

impl Registrations {
    /// The region's pages must have been faulted in.
    pub fn insert(&mut self, key: Key, region: &Region) {
        self.remove(key);
        if region.is_on_demand || region.len == 0 {
            return;
        }
        let range = region.start..region.start + region.len as usize;
        // Looking comes first, since the new mark would hide an older region's loss.
        if page_faults() != self.page_faults || !covers(&self.marked, &range) {
            let mut unmarked = self.look();
            unmarked.retain(|it| {
                !it.is_marked && it.range.start < range.end && range.start < it.range.end
            });
            unmarked.iter().for_each(Mapping::mark);
            if !unmarked.is_empty() {
                self.look();
            }
        }
        if covers(&self.marked, &range) {
            let (intact, stack) = (vec![range], Stack::here());
            self.all.insert(key, Registration { intact, stack });
        }
    }

    pub fn remove(&mut self, key: Key) {
        self.all.remove(&key);
    }

    fn look(&mut self) -> Vec<Mapping> {
        let (start, faults) = (Instant::now(), page_faults());
        let Ok(mappings) = Mapping::list() else {
            return Vec::new();
        };
        self.marked.clear();
        for Mapping { range, .. } in mappings.iter().filter(|it| it.is_marked) {
            match self.marked.last_mut() {
                Some(last) if last.end >= range.start => last.end = last.end.max(range.end),
                _ => self.marked.push(range.clone()),
            }
        }
        for Registration { intact, .. } in self.all.values_mut() {
            let parts = intact.iter().flat_map(|part| {
                let first = self.marked.partition_point(|it| it.end <= part.start);
                (self.marked[first..].iter())
                    .take_while(|it| it.start < part.end)
                    .map(|it| it.start.max(part.start)..it.end.min(part.end))
            });
            *intact = parts.collect();
        }
        self.page_faults = faults;
        self.paid_at = Some(self.paid_at.unwrap_or(start).max(start) + SHARE * start.elapsed());
        mappings
    }

    /// The range's pages must have been faulted in. It reports the finding too.
    pub fn is_stale(&mut self, qpn: Qpn, key: Key, range: &Range<usize>, is_write: bool) -> bool {
        let may_look = || (self.paid_at).is_none_or(|at| at < Instant::now() + SHARE * ALLOWANCE);
        if self.all.contains_key(&key) && page_faults() != self.page_faults && may_look() {
            self.look();
        }
        let Some(stale) = self.all.get(&key).filter(|it| !covers(&it.intact, range)) else {
            return false;
        };
        defer_finding(Kind::new("stale", is_write), stale.stack.clone(), || {
            format!(
                "QP {qpn}: MR {:#x} is stale: the memory at {:#x} was freed, unmapped or moved after \
                 ibv_reg_mr, and mapped again, so a NIC {} the old pages: deregister a buffer before \
                 it goes, and register the new one",
                key.0,
                range.start,
                if is_write { "writes to" } else { "reads" }
            )
        });
        true
    }
}
