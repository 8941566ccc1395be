//! The plain model of one direction of an RC connection: requests run once each, and in order.
//!
//! Every word that a request carries names that request and its own place. So a word that is stale,
//! misplaced or lost shows in the target's memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use rxe_rs_packet::Key;
use rxe_rs_transport::{Action, Atomic, Completion, Remote, Sge, Status};

use crate::process::DEPTH;
use crate::words::Words;

/// The words of each buffer, which are enough for several packets at the smallest MTU.
const WORDS: usize = 256;
pub const MTU: u64 = 256;
/// The counter has the program's own additions in its low half, and the requester's in its high half.
const REMOTE_ONE: u64 = 1 << 32;

#[derive(Clone, Debug)]
enum Kind {
    Write,
    /// A READ, with the request that had last been posted for each word.
    Read(Vec<u64>),
    Send,
    Add,
    /// A request whose only purpose is to use up PSNs.
    Bulk,
}

#[derive(Debug)]
struct Request {
    id: u64,
    kind: Kind,
    words: Range<usize>,
}

/// The keys of the requester's buffers, of the target's words, and of the target's receive buffers.
#[derive(Clone, Copy, Default)]
pub struct Keys {
    pub local: Key,
    pub remote: Key,
    pub receives: Key,
    /// For both ends' ranges that are not mapped.
    pub bulk: [Key; 2],
}

pub struct Model {
    /// A buffer for each slot of the send queue, and likewise for the receive queue.
    pub local: Box<[AtomicU64]>,
    pub receives: Box<[AtomicU64]>,
    /// The words that are written and read, and then the counter.
    pub remote: Words,
    pub keys: Keys,
    /// Something has happened after which requests may fail.
    pub may_fail: bool,
    /// No packet of either direction can be lost.
    pub is_lossless: bool,
    /// The first request that is held, which keeps it and all later ones from leaving.
    pub first_held: Option<u64>,
    /// The peer may touch `remote` no more.
    is_revoked: bool,
    has_failed: bool,
    /// Requests before this one belong to an earlier connection.
    first_id: u64,
    next_id: u64,
    unfinished: VecDeque<Request>,
    /// The PSNs taken so far, and where each of the latest requests starts.
    psns: u64,
    starts: VecDeque<u64>,
    /// `remote` as it was last seen.
    seen: Vec<u64>,
    /// For each word, the last WRITE that has been posted on this connection.
    latest: Vec<u64>,
    own_adds: u64,
    /// The remote additions that have surely run, and those that may have.
    adds: Range<u64>,
    /// The messages that the target has yet to see, and the last that it has seen.
    unseen: VecDeque<(u64, usize)>,
    last_seen: u64,
    receive_ids: Range<u64>,
}

fn words(count: usize) -> Box<[AtomicU64]> {
    (0..count).map(|_| AtomicU64::new(0)).collect()
}

fn stamp(id: u64, word: usize) -> u64 {
    id << 32 | word as u64
}

fn buffer(all: &[AtomicU64], id: u64) -> &[AtomicU64] {
    &all[id as usize % DEPTH as usize * WORDS..][..WORDS]
}

fn sge(key: Key, id: u64, words: usize) -> Sge {
    Sge {
        address: id % u64::from(DEPTH) * 8 * WORDS as u64,
        len: 8 * words as u32,
        key,
    }
}

impl Model {
    /// With `is_shared`, the requester can map the target's words.
    pub fn new(is_shared: bool) -> Self {
        let remote = Words::new(WORDS + 1, is_shared);
        (0..WORDS).for_each(|word| remote[word].store(stamp(0, word), Relaxed));
        Self {
            local: words(DEPTH as usize * WORDS),
            receives: words(DEPTH as usize * WORDS),
            seen: remote.iter().map(|word| word.load(Relaxed)).collect(),
            remote,
            keys: Keys::default(),
            may_fail: false,
            is_lossless: false,
            first_held: None,
            is_revoked: true,
            has_failed: false,
            first_id: 1,
            next_id: 1,
            unfinished: VecDeque::new(),
            psns: 0,
            starts: VecDeque::new(),
            latest: vec![0; WORDS],
            own_adds: 0,
            adds: 0..0,
            unseen: VecDeque::new(),
            last_seen: 0,
            receive_ids: 0..0,
        }
    }

    /// From now on nothing of the peer's may land.
    pub fn revoke(&mut self) {
        self.check_memory();
        (self.is_revoked, self.may_fail) = (true, true);
    }

    /// Both QPs have been reset, and whatever was unfinished has run or never will.
    pub fn restart(&mut self) {
        self.check_memory();
        (
            self.is_revoked,
            self.may_fail,
            self.has_failed,
            self.first_id,
        ) = (false, false, false, self.next_id);
        (self.unfinished, self.unseen, self.starts) = Default::default();
        self.first_held = None;
        self.latest.fill(0);
        self.adds = self.seen[WORDS] / REMOTE_ONE..self.seen[WORDS] / REMOTE_ONE;
        self.receive_ids.start = self.receive_ids.end;
    }

    pub fn room(&self) -> usize {
        DEPTH as usize - self.unfinished.len()
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished.is_empty() && (self.may_fail || self.unseen.is_empty())
    }

    fn push(&mut self, kind: Kind, words: Range<usize>, psns: u64) -> u64 {
        self.unfinished.push_back(Request {
            id: self.next_id,
            kind,
            words,
        });
        self.starts.push_front(self.psns);
        self.starts.truncate(DEPTH as usize);
        (self.next_id, self.psns) = (self.next_id + 1, self.psns + psns);
        self.next_id - 1
    }

    /// Makes up the next request, and expects it to be posted. With `is_direct` it is a WRITE or READ.
    pub fn next_request(&mut self, is_direct: bool, random: &mut Rng) -> (u64, Action, Sge) {
        // Most are short and overlap, so that a stale one overwrites a newer one.
        let (start, most) = if random.bool() {
            (random.usize(..4), 4)
        } else {
            (random.usize(..WORDS), WORDS)
        };
        let (id, mut range) = (
            self.next_id,
            start..WORDS.min(start + random.usize(1..=most)),
        );
        let at = |word: usize| Remote {
            address: 8 * word as u64,
            key: self.keys.remote,
        };
        let (kind, action) = match random.u8(..if is_direct { 5 } else { 8 }) {
            0..4 => {
                self.latest[range.clone()].fill(id);
                (
                    Kind::Write,
                    Action::Write {
                        to: at(start),
                        immediate: None,
                    },
                )
            }
            4 => (
                Kind::Read(self.latest[range.clone()].into()),
                Action::Read { from: at(start) },
            ),
            5 => {
                (range, self.adds.end) = (0..1, self.adds.end + 1);
                (
                    Kind::Add,
                    Action::Atomic {
                        target: at(WORDS),
                        atomic: Atomic::FetchAdd(REMOTE_ONE),
                    },
                )
            }
            _ => {
                range = 0..range.len();
                self.unseen.push_back((id, range.len()));
                (Kind::Send, Action::Send { immediate: None })
            }
        };
        let is_filled = matches!(kind, Kind::Read(_) | Kind::Add);
        for (word, place) in range.clone().zip(buffer(&self.local, id)) {
            place.store(if is_filled { u64::MAX } else { stamp(id, word) }, Relaxed);
        }
        self.push(kind, range.clone(), (8 * range.len() as u64).div_ceil(MTU));
        (id, action, sge(self.keys.local, id, range.len()))
    }

    /// Two WRITEs after which the next PSN is that of one of the last `within` requests again.
    pub fn wrap(&mut self, within: usize, random: &mut Rng) -> [(u64, Action, Sge); 2] {
        let again = self
            .starts
            .get(random.usize(..within))
            .unwrap_or(&self.psns);
        // Their addresses are not mapped, so they fail if they go as packets.
        self.may_fail = true;
        [1 << 23, (1 << 23) - (self.psns - again) % (1 << 22)].map(|psns| {
            let [key, remote] = self.keys.bulk;
            let action = Action::Write {
                to: Remote {
                    address: 0,
                    key: remote,
                },
                immediate: None,
            };
            (
                self.push(Kind::Bulk, 0..0, psns),
                action,
                Sge {
                    address: 0,
                    len: (psns * MTU) as u32,
                    key,
                },
            )
        })
    }

    pub fn next_receive(&mut self) -> Option<(u64, Sge)> {
        let id =
            Some(self.receive_ids.end).filter(|end| end - self.receive_ids.start < DEPTH.into())?;
        self.receive_ids.end += 1;
        Some((id, sge(self.keys.receives, id, WORDS)))
    }

    /// The target's program adds to the counter with an instruction of its own.
    pub fn add_locally(&mut self) {
        self.remote[WORDS].fetch_add(1, Relaxed);
        (self.own_adds, self.seen[WORDS]) = (self.own_adds + 1, self.seen[WORDS] + 1);
    }

    fn check_not_held(&self, id: u64) {
        let is_held = self.first_held.is_some_and(|first| id >= first);
        assert!(!is_held, "{id} has left while it was held");
    }

    pub fn check_memory(&mut self) {
        for (word, (place, seen)) in self.remote.iter().zip(&mut self.seen).enumerate() {
            let now = place.load(Relaxed);
            if now == *seen {
                continue;
            }
            assert!(
                !self.is_revoked,
                "word {word} became {now:#x} after its revocation"
            );
            if word == WORDS {
                assert_eq!(
                    now % REMOTE_ONE,
                    self.own_adds,
                    "the program's own additions"
                );
                assert!(
                    now > *seen && now / REMOTE_ONE <= self.adds.end,
                    "the counter is {now:#x} of {:?}",
                    self.adds
                );
            } else {
                let is_its_writer = |it: &Request| {
                    matches!(it.kind, Kind::Write)
                        && stamp(it.id, word) == now
                        && it.words.contains(&word)
                };
                // A request that has failed may still arrive.
                let is_possible = self.unfinished.iter().any(is_its_writer)
                    || self.has_failed && now >> 32 >= self.first_id;
                assert!(
                    now > *seen && is_possible,
                    "word {word} went from {seen:#x} to {now:#x}"
                );
            }
            *seen = now;
        }
        let writers = self.seen[..WORDS].iter().map(|word| word >> 32);
        self.check_not_held(writers.max().unwrap_or(0));
    }

    pub fn check_send_completion(&mut self, completion: &Completion) {
        self.check_memory();
        let Request { id, kind, words } = self
            .unfinished
            .pop_front()
            .expect("a request is unfinished");
        assert_eq!(completion.id, id);
        if completion.status != Status::Success {
            assert!(self.may_fail, "{completion:?}");
            let is_delivered =
                matches!(kind, Kind::Send) && id <= self.last_seen && self.is_lossless;
            assert!(
                !is_delivered || completion.status != Status::RetryExceeded,
                "{id} was delivered"
            );
            self.has_failed = true;
            return;
        }
        self.check_not_held(id);
        assert!(!self.has_failed, "{id} succeeds after a failure");
        let local = buffer(&self.local, id)
            .iter()
            .map(|word| word.load(Relaxed));
        match kind {
            Kind::Write => assert!(
                words.clone().all(|word| self.seen[word] >> 32 >= id),
                "{id} has not landed"
            ),
            // A later WRITE may overtake it.
            Kind::Read(latest) => {
                for ((word, found), least) in words.zip(local).zip(latest) {
                    assert!(
                        found as u32 == word as u32
                            && (stamp(least, word)..=self.seen[word]).contains(&found),
                        "{id} read {found:#x}"
                    );
                }
            }
            Kind::Add => {
                assert_eq!(
                    local.map(|found| found / REMOTE_ONE).next(),
                    Some(self.adds.start),
                    "what {id} found"
                );
                self.adds.start += 1;
                assert!(
                    self.seen[WORDS] / REMOTE_ONE >= self.adds.start,
                    "{id} has not added"
                );
            }
            Kind::Send | Kind::Bulk => {}
        }
    }

    pub fn check_receive_completion(&mut self, completion: &Completion) {
        assert_eq!(Some(completion.id), self.receive_ids.next());
        if completion.status != Status::Success {
            return assert!(
                self.may_fail && completion.status == Status::Flushed,
                "{completion:?}"
            );
        }
        let (id, len) = self.unseen.pop_front().expect("a message is on its way");
        let found = buffer(&self.receives, completion.id)
            .iter()
            .map(|word| word.load(Relaxed));
        assert!(
            completion.len as usize == 8 * len
                && found.take(len).eq((0..len).map(|word| stamp(id, word))),
            "message {id}"
        );
        self.check_not_held(id);
        self.last_seen = id;
    }
}
