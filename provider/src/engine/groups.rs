//! Multicast groups, and the QPs attached to each.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use rxe_rs_packet::{Gid, Qpn};
use socket2::Socket;

use crate::system::Private;
use crate::{Error, link};

struct Group {
    qps: Vec<Qpn>,
    _membership: Private<Socket>,
}

#[derive(Default)]
pub(crate) struct Groups(FxHashMap<Gid, Group>);

impl Groups {
    pub fn attach(&mut self, group: Gid, qpn: Qpn, ifindex: u32) -> Result<(), Error> {
        let qps = match self.0.entry(group) {
            Entry::Occupied(entry) => &mut entry.into_mut().qps,
            Entry::Vacant(entry) => {
                &mut entry
                    .insert(Group {
                        qps: Vec::new(),
                        _membership: link::join_group(group.ip(), ifindex)?,
                    })
                    .qps
            }
        };
        if !qps.contains(&qpn) {
            qps.push(qpn);
        }
        Ok(())
    }

    /// From one group, or from all.
    pub fn detach(&mut self, only: Option<Gid>, qpn: Qpn) {
        self.0.retain(|&gid, group| {
            group
                .qps
                .retain(|&member| member != qpn || only.is_some_and(|only| only != gid));
            !group.qps.is_empty()
        });
    }

    pub(super) fn member(&self, group: Gid, index: usize) -> Option<Qpn> {
        self.0.get(&group)?.qps.get(index).copied()
    }
}
