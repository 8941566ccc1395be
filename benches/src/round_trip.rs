//! Times round trips.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::statistics::Summary;
use crate::testbed::WARM_UP;

/// In microseconds. `None` if `trip` returns false, as it does once the other side has left.
pub fn median(duration: Duration, mut trip: impl FnMut() -> Result<bool>) -> Result<Option<f64>> {
    let mut times = Vec::new();
    let mut sent = Instant::now();
    let start = sent + WARM_UP;
    while sent < start + duration {
        if !trip()? {
            return Ok(None);
        }
        // Like perftest, take the time from one send to the next.
        let now = Instant::now();
        if now >= start {
            times.push((now - sent).as_secs_f64() * 1e6);
        }
        sent = now;
    }
    Ok(Summary::of(&times).map(|summary| summary.median))
}
