//! Posted send requests, from posting until the program has polled their completions.

use std::collections::VecDeque;

use rxe_rs_packet::{Mtu, Psn, Qpn};
use zerocopy::{FromZeros, IntoBytes};

use crate::memory::Buffers;
use crate::{
    Action, Completion, CqId, Domain, Fault, Host, Memory, Payload, PostError, QpSpec, SendFlags,
    SendRequest, Sge, Status, flow, limits,
};

/// Fewer requests than this are not worth a send and an ACK of their own.
const LEAST_AWAITED: u32 = 16;

/// A PSN that does not wrap.
pub(crate) type Sequence = u64;

pub(crate) fn psn(sequence: Sequence) -> Psn {
    Psn::new(sequence as u32)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Wqe {
    pub id: u64,
    pub action: Action,
    pub flags: SendFlags,
    pub remote_srq: u32,
    /// Above the message limit if the buffers are.
    pub len: u32,
    /// `None` for inline data.
    sge_count: Option<u8>,
    slot: u32,
    /// Its completion frees over half of the queue, so the program cannot go on for long without it.
    pub is_awaited: bool,
    /// Its packets, or those of a READ's answer, are `first..end`.
    pub first: Sequence,
    pub end: Sequence,
}

impl Wqe {
    /// Where the packet `sequence` starts in the message.
    pub fn offset(&self, sequence: Sequence, mtu: Mtu) -> u32 {
        ((sequence - self.first) * mtu.bytes() as u64).min(self.len.into()) as u32
    }

    pub fn bytes(&self, from: Sequence, to: Sequence, mtu: Mtu) -> u32 {
        self.offset(to, mtu) - self.offset(from, mtu)
    }

    pub fn cost(&self, from: Sequence, to: Sequence, mtu: Mtu) -> u64 {
        flow::cost(to - from, self.bytes(from, to, mtu).into())
    }
}

#[derive(Debug)]
pub(crate) struct SendQueue {
    qpn: Qpn,
    domain: Domain,
    /// An XRC target has none, and takes no request.
    cq: Option<CqId>,
    signal_all: bool,
    depth: u32,
    max_sges: u32,
    max_inline: u32,
    /// Those that are unfinished.
    wqes: VecDeque<Wqe>,
    /// How many have finished. As on a NIC, they count against the depth until a poll frees them.
    finished: u64,
    freed: u64,
    /// The ticket of each completion that may be unpolled, with `finished` as it was then.
    tickets: VecDeque<(u64, u64)>,
    /// For each slot, `stride` entries that hold SGEs or inline bytes.
    slots: Vec<Sge>,
    stride: usize,
    next_slot: u32,
    /// Since the last signalled request.
    unsignalled: u32,
    pub next_sequence: Sequence,
}

impl SendQueue {
    pub fn new(spec: &QpSpec) -> Self {
        let capacity = spec.capacity;
        let stride = capacity
            .send_sges
            .max(capacity.inline.div_ceil(size_of::<Sge>() as u32));
        Self {
            qpn: spec.qpn,
            domain: spec.domain(),
            cq: spec.send_cq,
            signal_all: spec.signal_all,
            depth: capacity.sends,
            max_sges: capacity.send_sges,
            max_inline: capacity.inline,
            wqes: VecDeque::new(),
            finished: 0,
            freed: 0,
            tickets: VecDeque::new(),
            slots: Vec::new(),
            stride: stride as usize,
            next_slot: 0,
            unsignalled: 0,
            next_sequence: 0,
        }
    }

    pub fn post(
        &mut self,
        request: &SendRequest,
        mtu: Mtu,
        host: &impl Host,
    ) -> Result<(), PostError> {
        let (bytes, len, sge_count) = match request.payload {
            _ if !request.action.uses_buffers() => (&[][..], 0, Some(0)),
            Payload::Registered(sges) if sges.len() > self.max_sges as usize => {
                return Err(PostError::TooManySges {
                    given: sges.len(),
                    most: self.max_sges,
                });
            }
            Payload::Inline(bytes) if bytes.len() > self.max_inline as usize => {
                return Err(PostError::InlineTooLong {
                    given: bytes.len(),
                    most: self.max_inline,
                });
            }
            Payload::Inline(_) if request.action.fetches() => return Err(PostError::InlineFetch),
            Payload::Registered(sges) => {
                let len = Buffers {
                    domain: self.domain,
                    sges,
                }
                .len();
                (
                    sges.as_bytes(),
                    len.try_into().unwrap_or(u32::MAX),
                    Some(sges.len() as u8),
                )
            }
            Payload::Inline(bytes) => (bytes, bytes.len() as u32, None),
        };
        self.reserve(1, host)?;
        let slot = self.next_slot;
        self.next_slot = if slot + 1 == self.depth { 0 } else { slot + 1 };
        let start = slot as usize * self.stride;
        if self.slots.len() == start {
            // Most of many QPs never have a second request at once.
            if self.wqes.capacity() == 0 {
                self.wqes.reserve_exact(1);
            }
            self.slots.resize(start + self.stride, Sge::new_zeroed());
        }
        self.slots[start..].as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);

        let first = self.next_sequence;
        self.next_sequence += match request.action {
            Action::Atomic { .. } | Action::Datagram { .. } => 1,
            Action::Bind(_) | Action::LocalInvalidate(_) => 0,
            _ => u64::from(mtu.packets(len)),
        };
        let SendRequest {
            id,
            action,
            flags,
            remote_srq,
            ..
        } = *request;
        let end = self.next_sequence;
        let is_signalled = self.is_signalled(flags);
        let frees = self.unsignalled + 1;
        let is_awaited = is_signalled && frees >= LEAST_AWAITED && frees > self.depth / 2;
        self.unsignalled = if is_signalled { 0 } else { frees };
        self.wqes.push_back(Wqe {
            id,
            action,
            flags,
            remote_srq,
            len,
            sge_count,
            slot,
            is_awaited,
            first,
            end,
        });
        Ok(())
    }

    /// Makes sure that `count` more requests fit.
    pub fn reserve(&mut self, count: usize, host: &impl Host) -> Result<(), PostError> {
        let cq = self.cq.ok_or(PostError::NoQueue)?;
        let fits = |queue: &Self| {
            (queue.finished - queue.freed) as usize + queue.wqes.len() + count
                <= queue.depth as usize
        };
        if !fits(self) {
            self.reclaim(host.polled(cq));
        }
        if fits(self) {
            Ok(())
        } else {
            Err(PostError::Full(self.depth))
        }
    }

    /// Frees the slots up to the last polled completion.
    fn reclaim(&mut self, polled: u64) {
        while let Some((_, finished)) = self.tickets.pop_front_if(|(ticket, _)| *ticket < polled) {
            self.freed = finished;
        }
    }

    /// The unfinished request that is `index` places after the oldest.
    pub fn get(&self, index: usize) -> Option<&Wqe> {
        self.wqes.get(index)
    }

    #[inline]
    pub fn unfinished(&self) -> impl ExactSizeIterator<Item = &Wqe> {
        self.wqes.iter()
    }

    pub fn newest(&self) -> Option<&Wqe> {
        self.wqes.back()
    }

    pub fn is_signalled(&self, flags: SendFlags) -> bool {
        self.signal_all || flags.contains(SendFlags::SIGNALED)
    }

    /// Completes the oldest unfinished request. A failure is reported even if unsignalled.
    pub fn finish(&mut self, status: Status, host: &mut impl Host) {
        let Some((wqe, cq)) = self.wqes.front().zip(self.cq) else {
            return;
        };
        self.finished += 1;
        if self.is_signalled(wqe.flags) || status != Status::Success {
            let completion =
                Completion::new(wqe.id, self.qpn, wqe.action.completion_kind(), status);
            let len = wqe.len;
            let ticket = host.complete(cq, &Completion { len, ..completion });
            self.tickets.push_back((ticket, self.finished));
        }
        self.wqes.pop_front();
        // Starting over keeps a deep queue that is mostly empty in the cache.
        if self.wqes.is_empty() {
            self.wqes.clear();
            self.next_slot = 0;
        }
    }

    /// Carries out and completes the oldest request, if it is one that sends nothing.
    /// Returns whether it was.
    pub fn run_local(&mut self, host: &mut impl Host) -> Result<bool, Status> {
        match self.get(0).map(|wqe| &wqe.action) {
            Some(Action::Bind(binding)) => host
                .memory_mut()
                .bind(self.domain, binding)
                .map_err(|_| Status::WindowBind)?,
            Some(&Action::LocalInvalidate(key)) => host
                .memory_mut()
                .invalidate(self.domain, key)
                .map_err(|_| Status::WindowBind)?,
            _ => return Ok(false),
        }
        self.finish(Status::Success, host);
        Ok(true)
    }

    pub fn flush(&mut self, host: &mut impl Host) {
        while self.get(0).is_some() {
            self.finish(Status::Flushed, host);
        }
    }

    /// Finds what would fail a request halfway, before any of it is sent. As on a NIC, the buffers
    /// of a READ or atomic are not looked at until its answer comes.
    pub fn validate(&self, wqe: &Wqe, mtu: Mtu, memory: &impl Memory) -> Result<(), Status> {
        let fits = match wqe.action {
            Action::Atomic { .. } => wqe.len as usize == size_of::<u64>(),
            Action::Datagram { .. } => wqe.len as usize <= mtu.bytes(),
            _ => wqe.len <= limits::MESSAGE_BYTES,
        };
        if !fits {
            return Err(Status::LocalLength);
        }
        // A lone packet has no halfway.
        if wqe.action.fetches() || wqe.end == wqe.first + 1 {
            return Ok(());
        }
        self.buffers(wqe)
            .check_readable(memory)
            .map_err(|_| Status::LocalProtection)
    }

    pub fn buffers(&self, wqe: &Wqe) -> Buffers<'_> {
        let count = usize::from(wqe.sge_count.unwrap_or(0));
        Buffers {
            domain: self.domain,
            sges: &self.slot(wqe)[..count],
        }
    }

    pub fn payload(&self, wqe: &Wqe) -> Payload<'_> {
        match wqe.sge_count {
            Some(_) => Payload::Registered(self.buffers(wqe).sges),
            None => Payload::Inline(&self.slot(wqe).as_bytes()[..wqe.len as usize]),
        }
    }

    #[inline(always)]
    pub fn gather(
        &self,
        wqe: &Wqe,
        memory: &impl Memory,
        offset: u32,
        to: &mut [u8],
    ) -> Result<(), Fault> {
        if wqe.sge_count.is_some() {
            return self.buffers(wqe).gather(memory, offset, to);
        }
        to.copy_from_slice(&self.slot(wqe).as_bytes()[offset as usize..][..to.len()]);
        Ok(())
    }

    fn slot(&self, wqe: &Wqe) -> &[Sge] {
        &self.slots[wqe.slot as usize * self.stride..][..self.stride]
    }
}
