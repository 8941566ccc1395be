//! Keeps a sender from overrunning the receiver's socket: the window of RC.

use std::time::{Duration, Instant};

use rxe_rs_packet::Mtu;

/// What a packet takes of a socket's buffer beyond its payload, roughly.
const PACKET_OVERHEAD: u64 = 512;

/// The socket buffer that some packets with `bytes` of payload take.
pub(crate) fn cost(packets: u64, bytes: u64) -> u64 {
    packets * PACKET_OVERHEAD + bytes
}

/// Why a window shrinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Congestion {
    Loss,
    /// One packet is missing, and those after it have arrived.
    LoneLoss,
    Timeout,
    /// A switch has marked a packet.
    Mark,
}

/// In nanoseconds, as each ACK would otherwise divide two durations.
#[derive(Clone, Copy, Debug)]
struct RoundTrip {
    smoothed: u64,
    least: u64,
}

const fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// For one peer's packets that our responders keep beyond gaps. They are used again, since fresh
/// memory would fault on each page.
#[derive(Debug)]
pub(crate) struct Buffers {
    spare: Vec<Vec<u8>>,
    /// What further ones may cost.
    unspent: u64,
}

impl Buffers {
    /// An empty one with room for `len` bytes.
    pub fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        while let Some(buffer) = self.spare.pop() {
            if buffer.capacity() >= len {
                return Some(buffer);
            }
            self.unspent += cost(1, buffer.capacity() as u64);
        }
        // The first packet of a message is a little longer than the rest.
        let buffer = Vec::with_capacity(len + 32);
        self.unspent = self
            .unspent
            .checked_sub(cost(1, buffer.capacity() as u64))?;
        Some(buffer)
    }

    pub fn give_back(&mut self, mut buffer: Vec<u8>) {
        buffer.clear();
        self.spare.push(buffer);
    }
}

/// The bytes that all connections to one socket may have in flight. It shrinks on loss, on
/// marks and on delay, but only once in a round trip.
#[derive(Debug)]
pub struct Window {
    in_flight: u64,
    size: u64,
    /// Growth turns from doubling to linear here.
    threshold: u64,
    largest: u64,
    round_trip: Option<RoundTrip>,
    shrunk_at: Option<Instant>,
    lost_at: Option<Instant>,
    pub(crate) buffers: Buffers,
}

impl Window {
    const SMALLEST: u64 = 16 << 10;
    const FIRST: u64 = 128 << 10;
    const STEP: u64 = 16 << 10;
    /// Delay alone takes it no lower, since a peer that waits for a core is late too.
    const SMALLEST_FOR_DELAY: u64 = 1 << 20;
    /// Above the least round trip, this much shows a queue.
    const QUEUE_DELAY: Duration = Duration::from_micros(500);
    /// The least wait for an ACK before a probe: on a route with recent loss, and on any other.
    const PROBE_DELAYS: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(8)];
    const RECENT: Duration = Duration::from_millis(500);

    /// The peer's socket is taken to hold `socket_buffer` bytes.
    pub fn new(socket_buffer: usize) -> Self {
        let largest = (socket_buffer as u64 / 2).max(Self::SMALLEST);
        Self {
            in_flight: 0,
            size: Self::FIRST.min(largest),
            threshold: largest,
            largest,
            round_trip: None,
            shrunk_at: None,
            lost_at: None,
            buffers: Buffers {
                spare: Vec::new(),
                unspent: 2 * largest,
            },
        }
    }

    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// How many full packets it has room for. An empty window has room for some.
    pub fn free_packets(&self) -> usize {
        (self.size.saturating_sub(self.in_flight) / cost(1, Mtu::M4096.bytes() as u64)) as usize
    }

    pub(crate) fn admits(&self, cost: u64) -> bool {
        self.in_flight == 0 || self.in_flight + cost <= self.size
    }

    pub(crate) fn charge(&mut self, cost: u64) {
        self.in_flight += cost;
    }

    pub(crate) fn refund(&mut self, cost: u64) {
        self.in_flight -= cost;
    }

    pub(crate) fn grow(&mut self, delivered: u64) {
        if self.size < self.largest {
            let doubling = self.size < self.threshold;
            let gain = if doubling {
                delivered
            } else {
                delivered * Self::STEP / self.size
            };
            self.size = (self.size + gain).min(self.largest);
        }
    }

    pub(crate) fn observe_round_trip(&mut self, sample: Duration, now: Instant) {
        let sample = nanos(sample);
        let known = self.round_trip.get_or_insert(RoundTrip {
            smoothed: sample,
            least: sample,
        });
        // One long wait for a core must not pass for a slow route.
        let sample = sample.min(known.smoothed * 4 + nanos(Self::PROBE_DELAYS[0]));
        known.smoothed = known.smoothed - known.smoothed / 8 + sample / 8;
        known.least = known.least.min(sample);
        if self.has_queue() && self.size > Self::SMALLEST_FOR_DELAY {
            self.shrink_to(
                (self.size - self.size / 8).max(Self::SMALLEST_FOR_DELAY),
                now,
            );
        }
    }

    fn has_queue(&self) -> bool {
        self.round_trip
            .is_some_and(|known| known.smoothed > known.least * 2 + nanos(Self::QUEUE_DELAY))
    }

    pub(crate) fn shrink(&mut self, cause: Congestion, now: Instant) {
        let lost_share = match cause {
            // With no queue on the way, a loss is more likely damage than congestion.
            Congestion::LoneLoss if !self.has_queue() => 64,
            Congestion::Loss if !self.has_queue() => 8,
            Congestion::Mark => 4,
            Congestion::LoneLoss | Congestion::Loss | Congestion::Timeout => 2,
        };
        if cause != Congestion::Mark {
            self.lost_at = Some(now);
        }
        self.shrink_to(self.size / lost_share * (lost_share - 1), now);
    }

    fn shrink_to(&mut self, size: u64, now: Instant) {
        let round_trip = Duration::from_nanos(self.round_trip.map_or(0, |known| known.smoothed));
        if self.shrunk_at.is_none_or(|at| now >= at + round_trip) {
            self.size = size.max(Self::SMALLEST);
            (self.threshold, self.shrunk_at) = (self.size, Some(now));
        }
    }

    fn is_clean(&self, now: Instant) -> bool {
        self.lost_at.is_none_or(|at| now > at + Self::RECENT)
    }

    /// Whether an ACK that is a few milliseconds late would draw no probe, and hold nobody up.
    pub(crate) fn is_at_ease(&self, now: Instant) -> bool {
        self.in_flight < self.size / 4 && self.is_clean(now)
    }

    /// How long an ACK may take before the last packets are thought lost.
    pub(crate) fn probe_delay(&self, now: Instant) -> Option<Duration> {
        Some(
            Duration::from_nanos(self.round_trip?.smoothed * 2)
                .max(Self::PROBE_DELAYS[usize::from(self.is_clean(now))]),
        )
    }
}
