//! Keeps a sender from overrunning the receiver's socket: a window for RC, a pace for UC and UD.

use std::time::{Duration, Instant};

use rxe_rs_packet::Mtu;

/// What a packet takes of a socket's buffer beyond its payload, roughly.
const PACKET_OVERHEAD: u64 = 512;

/// The socket buffer that some packets with `bytes` of payload take.
pub(crate) fn cost(packets: u64, bytes: u64) -> u64 {
    packets * PACKET_OVERHEAD + bytes
}

/// The bytes that all connections to one socket may have in flight. It halves on loss.
#[derive(Debug)]
pub struct Window {
    in_flight: u64,
    size: u64,
    /// Growth turns from doubling to linear here.
    threshold: u64,
    largest: u64,
}

impl Window {
    const SMALLEST: u64 = 16 << 10;
    const FIRST: u64 = 128 << 10;
    const STEP: u64 = 16 << 10;

    /// The peer's socket is taken to hold `socket_buffer` bytes.
    pub fn new(socket_buffer: usize) -> Self {
        let largest = (socket_buffer as u64 / 2).max(Self::SMALLEST);
        Self {
            in_flight: 0,
            size: Self::FIRST.min(largest),
            threshold: largest,
            largest,
        }
    }

    pub fn in_flight(&self) -> u64 {
        self.in_flight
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

    pub(crate) fn shrink(&mut self) {
        self.size = (self.size / 2).max(Self::SMALLEST);
        self.threshold = self.size;
    }
}

/// A token bucket for traffic that nobody acknowledges.
#[derive(Debug)]
pub struct Pacer {
    socket_buffer: u64,
    /// When the receiver will have read all that was sent, at the pace that we assume.
    drained_at: Instant,
}

impl Pacer {
    /// A healthy receiver reads its socket's worth in this time, though it waits for a core.
    const DRAIN_TIME: Duration = Duration::from_millis(32);
    const BURST: Duration = Duration::from_millis(2);

    pub fn new(socket_buffer: usize, now: Instant) -> Self {
        Self {
            socket_buffer: socket_buffer.max(1) as u64,
            drained_at: now,
        }
    }

    /// Spends `cost`, or says when to come back.
    pub(crate) fn spend(&mut self, cost: u64, now: Instant) -> Result<(), Instant> {
        if self.drained_at > now + Self::BURST {
            return Err(self.drained_at - Self::BURST / 2);
        }
        let nanos = cost * Self::DRAIN_TIME.as_nanos() as u64 / self.socket_buffer;
        self.drained_at = self.drained_at.max(now) + Duration::from_nanos(nanos);
        Ok(())
    }
}
