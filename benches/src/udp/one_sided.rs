//! One-sided operations on bare sockets. The target's program takes no part in them, so a thread
//! that sleeps in `recv` must.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::endpoint::{self, Endpoint};
use super::packet::{self, AETH, OVERHEAD, RETH};
use super::slice;
use crate::round_trip;
use crate::sample::Sample;
use crate::testbed::Testbed;

const ATOMIC_ETH: usize = 28;
const ATOMIC_ACK_ETH: usize = 8;

/// The times are those that perftest reports: half a round trip for a write, and else a whole one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OneSided {
    /// Each side spins on memory, which a second thread on its CPU writes. There are no ACKs.
    Write { message: usize },
    /// The requester polls its socket.
    Read { message: usize },
    /// As a read, with an atomic's headers.
    Atomic,
}

impl OneSided {
    pub fn measure(self, testbed: &Testbed) -> Result<Sample> {
        match self {
            Self::Write { message } => writes(testbed, OVERHEAD + RETH + message),
            Self::Read { message } => requests(testbed, RETH, AETH + message),
            Self::Atomic => requests(testbed, ATOMIC_ETH, AETH + ATOMIC_ACK_ETH),
        }
        .map(Sample::of_latency)
    }
}

fn writes(testbed: &Testbed, size: usize) -> Result<f64> {
    let duration = testbed.duration();
    let trip = endpoint::run_pair(
        testbed,
        |_| Ok(()),
        |end| beside_a_receiver(end, size, |memory| ping(end, memory, size, duration)),
        |end| beside_a_receiver(end, size, |memory| echo(end, memory, size)),
    )?;
    Ok(trip / 2.0)
}

/// Runs `program` while a thread on the same CPU stores each packet's sequence number for it.
fn beside_a_receiver<T>(
    endpoint: &Endpoint,
    size: usize,
    program: impl FnOnce(&AtomicU64) -> Result<T>,
) -> Result<T> {
    let memory = AtomicU64::new(0);
    let store_arrivals = || -> Result<()> {
        slice::shorten()?;
        endpoint.allow_sleep()?;
        let mut packet = vec![0; size];
        while endpoint.sleep_to_receive(&mut packet)? {
            memory.store(packet::sequence(&packet), Ordering::Release);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let receiver = scope.spawn(|| store_arrivals().inspect_err(|_| endpoint.leave()));
        let result = program(&memory);
        endpoint.leave();
        receiver.join().expect("a peer's thread panicked")?;
        result
    })
}

fn ping(
    endpoint: &Endpoint,
    memory: &AtomicU64,
    size: usize,
    duration: Duration,
) -> Result<Option<f64>> {
    let (mut packet, mut turn) = (vec![0; size], 0);
    round_trip::median(duration, || {
        turn += 1;
        packet::set_sequence(&mut packet, turn);
        endpoint.send(&packet)?;
        endpoint.spin_until(|| memory.load(Ordering::Acquire) == turn)
    })
}

fn echo(endpoint: &Endpoint, memory: &AtomicU64, size: usize) -> Result<()> {
    let (mut packet, mut turn) = (vec![0; size], 1);
    while endpoint.spin_until(|| memory.load(Ordering::Acquire) == turn)? {
        packet::set_sequence(&mut packet, turn);
        endpoint.send(&packet)?;
        turn += 1;
    }
    Ok(())
}

/// The sizes are those between the BTH and the CRC.
fn requests(testbed: &Testbed, request: usize, response: usize) -> Result<f64> {
    let packets = || [request, response].map(|size| vec![0; OVERHEAD + size]);
    let ask = |endpoint: &Endpoint| {
        let [request, mut response] = packets();
        round_trip::median(testbed.duration(), || {
            endpoint.send(&request)?;
            Ok(endpoint.receive(&mut response)?.is_some())
        })
    };
    let answer = |endpoint: &Endpoint| {
        let [mut request, response] = packets();
        slice::shorten()?;
        endpoint.allow_sleep()?;
        while endpoint.sleep_to_receive(&mut request)? {
            endpoint.send(&response)?;
        }
        Ok(())
    };
    endpoint::run_pair(testbed, |_| Ok(()), ask, answer)
}
