//! A busy-polled ping-pong: the least latency that UDP sockets give.

use std::time::Duration;

use anyhow::Result;

use super::endpoint::{self, Endpoint};
use super::packet;
use crate::round_trip;
use crate::sample::Sample;
use crate::testbed::Testbed;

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
    let trip = round_trip::median(duration, || {
        endpoint.send(&packet)?;
        Ok(endpoint.receive(&mut packet)?.is_some())
    })?;
    Ok(trip.map(|trip| trip / 2.0))
}

fn echo(endpoint: &Endpoint, size: usize) -> Result<()> {
    let mut packet = vec![0; size];
    while endpoint.receive(&mut packet)?.is_some() {
        endpoint.send(&packet)?;
    }
    Ok(())
}
