//! Multicast groups, and the QPs attached to each.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use rxe_rs_packet::{Gid, Qpn};
use socket2::Socket;

use crate::system::Private;
use crate::{Error, limits, link};

struct Group {
    qps: Vec<Qpn>,
    _membership: Private<Socket>,
}

#[derive(Default)]
pub(crate) struct Groups(FxHashMap<Gid, Group>);

impl Groups {
    pub fn attach(&mut self, group: Gid, qpn: Qpn, ifindex: u32) -> Result<(), Error> {
        let joined = self.0.len();
        let qps = match self.0.entry(group) {
            Entry::Occupied(entry) => &mut entry.into_mut().qps,
            Entry::Vacant(entry) => {
                limits::check_room("multicast groups", joined, limits::MULTICAST_GROUPS)?;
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

    pub fn detach(&mut self, group: Gid, qpn: Qpn) -> Result<(), Error> {
        (0..)
            .map_while(|index| self.member(group, index))
            .find(|&member| member == qpn)
            .ok_or(Error::Group(group))?;
        self.remove(qpn, |gid| gid == group);
        Ok(())
    }

    pub(super) fn detach_from_all(&mut self, qpn: Qpn) {
        self.remove(qpn, |_| true);
    }

    fn remove(&mut self, qpn: Qpn, from: impl Fn(Gid) -> bool) {
        self.0.retain(|&gid, group| {
            group.qps.retain(|&member| member != qpn || !from(gid));
            !group.qps.is_empty()
        });
    }

    pub fn has(&self, qpn: Qpn) -> bool {
        self.0.values().any(|group| group.qps.contains(&qpn))
    }

    pub(super) fn member(&self, group: Gid, index: usize) -> Option<Qpn> {
        self.0.get(&group)?.qps.get(index).copied()
    }
}
