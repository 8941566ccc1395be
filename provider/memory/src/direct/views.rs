//! Which of a neighbour's regions we have mapped. Only shared memory can be mapped, and only a region
//! that is in steady use is worth finding out.

use std::cell::OnceCell;
use std::ops::Range;

use rustc_hash::FxHashMap;
use rxe_rs_os::{self as os, Mapping, View};
use rxe_rs_transport::Access;

use super::directory::Showing;
use super::restartable::Sequencer;
use crate::region::Region;

/// The regions that have no view are forgotten whenever this many new ones have been used.
const MOST_NEW_REGIONS: usize = 1024;

/// The bytes of a region that lie in one of the target's shared mappings.
struct Piece {
    bytes: Range<usize>,
    mapping: Mapping,
    /// The first copy to the piece tries to map it.
    view: OnceCell<Option<View>>,
}

#[derive(Default)]
struct Usage {
    copies: u32,
    /// The pieces are in the order of their addresses. Private memory has none.
    pieces: Option<Box<[Piece]>>,
    is_mapped: bool,
    is_recent: bool,
}

pub struct Views {
    process: u32,
    copies_before_mapping: u32,
    regions: FxHashMap<Showing, Usage>,
    most_regions: usize,
    has_any: bool,
}

impl Views {
    pub fn new(process: u32, copies_before_mapping: u32) -> Self {
        Self {
            process,
            copies_before_mapping,
            regions: FxHashMap::default(),
            most_regions: MOST_NEW_REGIONS,
            has_any: false,
        }
    }

    /// Counts a copy, and returns where our view has its bytes, if one view has them all. The address
    /// is good until the next call of [`Self::drop_idle`].
    ///
    /// The copy must be announced. The target's shim hides a region before it lets the region's pages
    /// move, so a view that has caught other pages belongs to a showing that admits no further copy.
    #[inline]
    pub fn locate(
        &mut self,
        showing: Showing,
        region: &Region,
        bytes: &Range<usize>,
    ) -> Option<usize> {
        // An on-demand region follows the target's mappings, which may change at any time.
        (!region.is_on_demand).then_some(())?;
        if self.regions.len() >= self.most_regions {
            self.regions.retain(|_, usage| usage.is_mapped);
            self.most_regions = self.regions.len() + MOST_NEW_REGIONS;
        }
        let usage = self.regions.entry(showing).or_default();
        usage.is_recent = true;
        if usage.copies < self.copies_before_mapping {
            usage.copies += 1;
            return None;
        }
        let pieces = (usage.pieces).get_or_insert_with(|| shared_pieces(self.process, region));
        let piece = pieces.get(pieces.partition_point(|it| it.bytes.end < bytes.end))?;
        (piece.bytes.start <= bytes.start).then_some(())?;
        let is_writable = region.access.contains(Access::REMOTE_WRITE);
        let open = || {
            View::open(
                self.process,
                &piece.mapping,
                piece.bytes.clone(),
                is_writable,
            )
        };
        let view = piece.view.get_or_init(open).as_ref()?;
        (usage.is_mapped, self.has_any) = (true, true);
        Some(view.locate(bytes.start))
    }

    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any
    }

    /// Unmaps the regions that no copy has used since the last call.
    pub fn drop_idle(&mut self) {
        (self.regions).retain(|_, usage| std::mem::take(&mut usage.is_recent) || !usage.is_mapped);
        self.has_any = self.regions.values().any(|usage| usage.is_mapped);
    }
}

#[cold]
fn shared_pieces(process: u32, region: &Region) -> Box<[Piece]> {
    let has_gate = Sequencer::of_this_thread().is_some() && os::shows_waiting_threads();
    let mappings = has_gate.then(|| Mapping::list_of(process).ok()).flatten();
    let (all, mappings) = (region.addresses(), mappings.into_iter().flatten());
    let pieces = mappings.filter(|it| it.is_shared).map(|mapping| Piece {
        bytes: all.start.max(mapping.range.start)..all.end.min(mapping.range.end),
        mapping,
        view: OnceCell::new(),
    });
    pieces.filter(|piece| !piece.bytes.is_empty()).collect()
}
