//! A busy-polled ping-pong: the least latency that UDP sockets give.

use std::time::Instant;

use anyhow::Result;

use super::endpoint::{self, DURATION, Endpoint, WARM_UP};
use super::packet;
use crate::probe::Testbed;
use crate::statistics::Summary;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PingPong {
    pub message: usize,
}

impl PingPong {
    pub fn measure(&self, testbed: &Testbed) -> Result<f64> {
        let size = self.message + packet::OVERHEAD;
        endpoint::run_pair(
            testbed,
            |_| Ok(()),
            |end| ping(end, size),
            |end| echo(end, size),
        )
    }
}

fn ping(endpoint: &Endpoint, size: usize) -> Result<Option<f64>> {
    let mut packet = vec![0; size];
    let mut half_trips = Vec::new();
    let mut sent = Instant::now();
    let start = sent + WARM_UP;
    while sent < start + DURATION {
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
