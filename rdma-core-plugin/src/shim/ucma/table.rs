//! The small numbers by which librdmacm names ids and multicast joins.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use rxe_rs_provider::{CmId, Service};
use slab::Slab;

use super::Channel;
use crate::boundary::{Errno, Result};

pub struct Id {
    pub rust: CmId,
    pub service: Service,
    pub channel: usize,
    /// librdmacm's pointer. A request's id has none until it is accepted.
    pub uid: u64,
    /// librdmacm waits for this many acknowledgements before it frees the id.
    pub events_read: u32,
}

pub struct Join {
    pub id: u32,
    pub uid: u64,
    pub events_read: u32,
}

pub struct Table {
    ids: Slab<Id>,
    /// By channel and key.
    handles: BTreeMap<(usize, u64), u32>,
    pub joins: Slab<Join>,
}

/// librdmacm needs handles to be unique across channels.
static TABLE: Mutex<Table> = Mutex::new(Table {
    ids: Slab::new(),
    handles: BTreeMap::new(),
    joins: Slab::new(),
});

pub fn lock() -> MutexGuard<'static, Table> {
    crate::lock(&TABLE)
}

/// 0 if another thread has the table, since this is for an exit.
pub fn id_count() -> usize {
    TABLE.try_lock().map_or(0, |table| table.ids.len())
}

impl Table {
    pub fn insert(&mut self, id: Id) -> u32 {
        let name = (id.channel, id.rust.key());
        let handle = self.ids.insert(id) as u32;
        self.handles.insert(name, handle);
        handle
    }

    pub fn get(&mut self, channel: &Channel, handle: u32) -> Result<&mut Id> {
        self.ids
            .get_mut(handle as usize)
            .filter(|id| id.channel == channel.address())
            .ok_or(Errno::new(libc::ENOENT))
    }

    pub fn handle(&self, channel: &Channel, key: u64) -> Option<u32> {
        self.handles.get(&(channel.address(), key)).copied()
    }

    pub fn remove(&mut self, channel: &Channel, handle: u32) -> Result<Id> {
        let key = self.get(channel, handle)?.rust.key();
        self.handles.remove(&(channel.address(), key));
        self.joins.retain(|_, join| join.id != handle);
        Ok(self.ids.remove(handle as usize))
    }

    pub fn migrate(&mut self, from: &Channel, to: &Channel, handle: u32) -> Result<()> {
        let id = self.get(from, handle)?;
        id.rust.migrate(&to.0)?;
        id.channel = to.address();
        let key = id.rust.key();
        self.handles.remove(&(from.address(), key));
        self.handles.insert((to.address(), key), handle);
        Ok(())
    }

    pub fn remove_channel(&mut self, channel: &Channel) {
        let its_ids = self
            .handles
            .range((channel.address(), 0)..=(channel.address(), u64::MAX));
        for handle in its_ids.map(|(_, &handle)| handle).collect::<Vec<_>>() {
            let _ = self.remove(channel, handle);
        }
    }
}
