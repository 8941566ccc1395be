//! Posted receive requests, of one QP or shared.

use std::collections::VecDeque;

use rxe_rs_packet::Key;

use crate::memory::Buffers;
use crate::{Domain, PostError, Sge};

#[derive(Debug)]
pub struct ReceiveQueue {
    domain: Domain,
    depth: u32,
    max_sges: u32,
    /// Each request's id, and how many entries of `sges` belong to it.
    requests: VecDeque<(u64, usize)>,
    sges: VecDeque<Sge>,
}

/// A request that has left its queue to take a message.
#[derive(Debug, Default)]
pub(crate) struct Receive {
    pub id: Option<u64>,
    domain: Domain,
    sges: Vec<Sge>,
}

impl Receive {
    pub fn buffers(&self) -> Buffers<'_> {
        Buffers {
            domain: self.domain,
            sges: &self.sges,
        }
    }
}

impl ReceiveQueue {
    pub fn new(domain: Domain, depth: u32, max_sges: u32) -> Self {
        Self {
            domain,
            depth,
            max_sges,
            requests: VecDeque::new(),
            sges: VecDeque::new(),
        }
    }

    pub fn domain(&self) -> Domain {
        self.domain
    }

    pub fn depth(&self) -> u32 {
        self.depth
    }

    /// Sets the depth, but never below the number of requests that are posted.
    pub fn resize(&mut self, depth: u32) {
        self.depth = depth.max(self.len() as u32);
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn uses(&self, key: Key) -> bool {
        self.sges.iter().any(|sge| sge.key == key)
    }

    pub fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let (given, most) = (sges.len(), self.max_sges);
        if given > most as usize {
            return Err(PostError::TooManySges { given, most });
        }
        if self.len() == self.depth as usize {
            return Err(PostError::ReceivesFull(self.depth));
        }
        self.requests.push_back((id, sges.len()));
        sges.iter().for_each(|&sge| self.sges.push_back(sge));
        Ok(())
    }

    /// Moves the oldest request into `receive`, which is left without an id if there is none.
    pub(crate) fn take(&mut self, receive: &mut Receive) {
        let (id, count) = self.requests.pop_front().unzip();
        (receive.id, receive.domain) = (id, self.domain);
        receive.sges.clear();
        let sges = (0..count.unwrap_or(0)).map_while(|_| self.sges.pop_front());
        sges.for_each(|sge| receive.sges.push(sge));
    }
}
