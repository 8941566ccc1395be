//! How many objects a device has, across its lanes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Weak;

use rxe_rs_packet::{Gid, Qpn};
use slab::Slab;

use super::pd::Pd;
use crate::engine::FileId;
use crate::{Error, limits};

#[derive(Default)]
pub(crate) struct Census {
    pub(super) domains: Slab<()>,
    pub(super) cqs: Slab<()>,
    pub(super) qps: usize,
    pub(super) address_handles: usize,
    /// The bytes that are given out.
    pub(super) device_memory: usize,
    /// The bytes that a NIC would have pinned.
    pub(super) locked: u64,
    pub(super) xrc_domains: BTreeMap<FileId, Weak<Pd>>,
    groups: BTreeMap<Gid, BTreeSet<Qpn>>,
}

impl Census {
    pub(super) fn attach(
        &mut self,
        group: Gid,
        qpn: Qpn,
        join: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self.groups.get(&group) {
            Some(members) if members.contains(&qpn) => return Ok(()),
            Some(members) => limits::check_room(
                "QPs in a multicast group",
                members.len(),
                limits::QPS_IN_A_GROUP,
            ),
            None => limits::check_room(
                "multicast groups",
                self.groups.len(),
                limits::MULTICAST_GROUPS,
            ),
        }?;
        join()?;
        self.groups.entry(group).or_default().insert(qpn);
        Ok(())
    }

    /// From one group, or from all. Returns whether it was in any of them.
    pub(super) fn detach(&mut self, only: Option<Gid>, qpn: Qpn) -> bool {
        let mut was_attached = false;
        self.groups.retain(|&group, members| {
            was_attached |= only.is_none_or(|only| only == group) && members.remove(&qpn);
            !members.is_empty()
        });
        was_attached
    }

    pub(super) fn is_attached(&self, qpn: Qpn) -> bool {
        self.groups.values().any(|members| members.contains(&qpn))
    }
}
