//! A CQ's contents. They have their own lock, so that polling never waits for the engine.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rxe_rs_packet::Qpn;
use rxe_rs_transport::{Completion, Status};

use super::Owner;
use crate::{AsyncEventKind, Device, Error, EventQueue, Kind, Weight, explain, limits, lock};

/// Which completion raises the next event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notify {
    /// A solicited message or an error.
    Solicited,
    Any,
}

#[derive(Debug, Default)]
struct Contents {
    /// Each with its ticket.
    entries: VecDeque<(u64, Completion)>,
    capacity: u32,
    next_ticket: u64,
    armed: Option<Notify>,
    has_overrun: bool,
    keeps_time: bool,
}

#[derive(Debug)]
pub(crate) struct Completions {
    contents: Mutex<Contents>,
    pub owner: Owner,
    pub channel: Option<Arc<EventQueue<u64>>>,
}

impl Completions {
    pub fn new(owner: Owner, channel: Option<Arc<EventQueue<u64>>>) -> Self {
        Self {
            contents: Mutex::default(),
            owner,
            channel,
        }
    }

    /// Rounds up as NICs do, since programs have come to lean on the slack.
    pub fn resize(&self, entries: u32, most: u32) -> Result<(), Error> {
        let mut contents = lock(&self.contents);
        limits::check(
            "CQ entries",
            entries,
            (contents.entries.len() as u32).max(1),
            most,
        )?;
        contents.capacity = ((entries + 1).next_power_of_two() - 1).min(most);
        Ok(())
    }

    pub fn keep_time(&self) {
        lock(&self.contents).keeps_time = true;
    }

    pub fn capacity(&self) -> u32 {
        lock(&self.contents).capacity
    }

    /// Returns the ticket, or `None` if the completion is lost to an overrun.
    pub fn push(&self, completion: &Completion) -> Option<u64> {
        let mut contents = lock(&self.contents);
        if contents.has_overrun || contents.entries.len() == contents.capacity as usize {
            if !std::mem::replace(&mut contents.has_overrun, true) {
                explain(Weight::Mistake, Kind::new("overrun", ()), || {
                    format!(
                        "a CQ of {} entries overruns with a completion of QP {}, so it raises IBV_EVENT_CQ_ERR and its QPs fail: poll sooner, or make it as large as its queues together",
                        contents.capacity, completion.qpn
                    )
                });
                self.owner.raise(AsyncEventKind::CqOverrun);
            }
            return None;
        }
        let ticket = contents.next_ticket;
        contents.next_ticket += 1;
        let mut completion = *completion;
        if contents.keeps_time {
            completion.timestamp = Device::clock();
        }
        contents.entries.push_back((ticket, completion));
        let is_urgent = completion.solicited || completion.status != Status::Success;
        let notifies = contents
            .armed
            .take_if(|armed| *armed == Notify::Any || is_urgent)
            .is_some();
        drop(contents);
        if let Some(channel) = self.channel.as_ref().filter(|_| notifies) {
            channel.push(self.owner.tag);
        }
        Some(ticket)
    }

    pub fn pop(&self, most: usize, mut take: impl FnMut(&Completion)) -> Result<usize, Error> {
        let mut contents = lock(&self.contents);
        if contents.entries.is_empty() {
            return if contents.has_overrun {
                Err(Error::Overrun)
            } else {
                Ok(0)
            };
        }
        let count = most.min(contents.entries.len());
        contents
            .entries
            .drain(..count)
            .for_each(|(_, completion)| take(&completion));
        Ok(count)
    }

    /// Every ticket below this has been polled.
    pub fn polled(&self) -> u64 {
        let contents = lock(&self.contents);
        contents
            .entries
            .front()
            .map_or(contents.next_ticket, |&(ticket, _)| ticket)
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.contents).entries.is_empty()
    }

    pub fn arm(&self, notify: Notify) {
        let mut contents = lock(&self.contents);
        contents.armed = contents.armed.max(Some(notify));
    }

    /// A NIC's driver removes the completions of a QP that is reset or destroyed.
    pub fn forget(&self, qpn: Qpn) {
        lock(&self.contents)
            .entries
            .retain(|(_, completion)| completion.qpn != qpn);
    }
}
