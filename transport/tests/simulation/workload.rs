//! Random work for one direction of a connection, and what each request must achieve.

use fastrand::Rng;
use rxe_rs_packet::Mtu;
use rxe_rs_transport::*;

use crate::node::{KEY, Node};

/// Memory holds a counter, then random source bytes, then a target for each request.
const COUNTER: Remote = Remote {
    address: 0,
    key: KEY,
};
const SOURCE_START: u64 = 8;
const SOURCE_LEN: u32 = 1 << 18;

pub struct Job {
    pub action: Action,
    flags: SendFlags,
    pub source: Sge,
    /// In the requester's memory for a READ or atomic, and else in the responder's.
    pub target: Sge,
    /// The counter before an atomic.
    pub original: u64,
}

/// Hands out ranges that no other request of either side uses.
pub struct Layout(u64);

impl Layout {
    pub fn new() -> Self {
        Self(SOURCE_START + u64::from(SOURCE_LEN))
    }

    pub fn memory(&self, random: &mut Rng) -> Vec<u8> {
        let mut memory = vec![0; self.0 as usize];
        random.fill(&mut memory[SOURCE_START as usize..][..SOURCE_LEN as usize]);
        memory
    }

    /// `kinds` picks from SEND, WRITE, READ and the two atomics, in that order.
    pub fn plan(&mut self, count: usize, kinds: u8, mtu: Mtu, random: &mut Rng) -> Vec<Job> {
        let mut counter = 0u64;
        let job = |_| {
            let kind = random.u8(..kinds);
            let len = match (kind, random.u8(..40)) {
                (3.., _) => 8,
                (_, 0) => random.u32(..=SOURCE_LEN.min(100 * mtu.bytes() as u32)),
                (_, 1..15) => random.u32(..80),
                _ => (random.u32(1..5) * mtu.bytes() as u32)
                    .saturating_add_signed(random.i32(-1..=1)),
            };
            let source = Sge {
                address: SOURCE_START + u64::from(random.u32(..=SOURCE_LEN - len)),
                len,
                key: KEY,
            };
            let target = Sge {
                address: self.0,
                len,
                key: KEY,
            };
            self.0 += u64::from(len);
            let remote = |range: Sge| Remote {
                address: range.address,
                key: KEY,
            };
            let (immediate, original) = (random.bool().then(|| random.u32(..)), counter);
            if kind >= 3 {
                counter = counter.wrapping_add(random.u64(1..));
            }
            let action = match kind {
                0 => Action::Send { immediate },
                1 => Action::Write {
                    to: remote(target),
                    immediate,
                },
                2 => Action::Read {
                    from: remote(source),
                },
                3 => Action::Atomic {
                    target: COUNTER,
                    atomic: Atomic::FetchAdd(counter.wrapping_sub(original)),
                },
                _ => Action::Atomic {
                    target: COUNTER,
                    atomic: Atomic::CompareSwap {
                        compare: original,
                        swap: counter,
                    },
                },
            };
            let flags = if random.u8(..10) == 0 {
                SendFlags::FENCE
            } else {
                SendFlags::empty()
            };
            Job {
                action,
                flags,
                source,
                target,
                original,
            }
        };
        (0..count).map(job).collect()
    }
}

/// Three pieces, any of which may be empty.
fn split(range: Sge, random: &mut Rng) -> [Sge; 3] {
    let first = random.u32(..=range.len);
    let second = random.u32(first..=range.len);
    [(0, first), (first, second), (second, range.len)].map(|(start, end)| Sge {
        address: range.address + u64::from(start),
        len: end - start,
        key: KEY,
    })
}

pub fn bytes(node: &Node, range: Sge) -> Vec<u8> {
    node.host.region.0.borrow()[range.address as usize..][..range.len as usize].to_vec()
}

impl Job {
    pub fn fetches(&self) -> bool {
        matches!(self.action, Action::Read { .. } | Action::Atomic { .. })
    }

    /// `Some` if it takes a receive request, with the immediate that it brings.
    pub fn notification(&self) -> Option<Option<u32>> {
        match self.action {
            Action::Send { immediate }
            | Action::Write {
                immediate: immediate @ Some(_),
                ..
            } => Some(immediate),
            _ => None,
        }
    }

    pub fn post(&self, id: usize, node: &mut Node, random: &mut Rng) {
        let sges = split(
            if self.fetches() {
                self.target
            } else {
                self.source
            },
            random,
        );
        let inline = (!self.fetches() && self.source.len <= 64 && random.bool())
            .then(|| bytes(node, self.source));
        let payload = inline
            .as_deref()
            .map_or(Payload::Registered(&sges), Payload::Inline);
        let request = SendRequest::new(id as u64, self.action, self.flags, payload);
        node.qp.post_send(&request, &mut node.host).unwrap();
    }

    pub fn post_receive(&self, id: usize, node: &mut Node, random: &mut Rng) {
        node.qp
            .post_receive(id as u64, &split(self.target, random), &mut node.host)
            .unwrap();
    }
}
