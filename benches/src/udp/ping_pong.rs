//! A busy-polled ping-pong: the least latency that UDP sockets give.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::endpoint::{self, Endpoint};
use super::packet;
use crate::sample::Sample;
use crate::statistics::Summary;
use crate::testbed::{Testbed, WARM_UP};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PingPong {
    pub message: usize,
}

impl PingPong {
    pub fn measure(&self, testbed: &Testbed) -> Result<Sample> {
        let size = self.message + packet::OVERHEAD;
        endpoint::run_pair(
            testbed,
            |_| Ok(()),
            |end| ping(end, size, testbed.duration()),
            |end| echo(end, size),
        )
        .map(Sample::of_latency)
    }
}

fn ping(endpoint: &Endpoint, size: usize, duration: Duration) -> Result<Option<f64>> {
    let mut packet = vec![0; size];
    let mut half_trips = Vec::new();
    let mut sent = Instant::now();
    let start = sent + WARM_UP;
    while sent < start + duration {
        endpoint.send(&packet)?;
        if endpoint.receive(&mut packet)?.is_none() {
            return Ok(None);
        }
        // Like perftest, take the time from one send to the next.
        let now = Instant::now();
        if now >= start {
            half_trips.push((now - sent).as_secs_f64() * 1e6 / 2.0);
        }
        sent = now;
    }
    Ok(Summary::of(&half_trips).map(|summary| summary.median))
}

fn echo(endpoint: &Endpoint, size: usize) -> Result<()> {
    let mut packet = vec![0; size];
    while endpoint.receive(&mut packet)?.is_some() {
        endpoint.send(&packet)?;
    }
    Ok(())
}
