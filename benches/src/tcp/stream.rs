//! One TCP connection, with one `write` for each message, measured at the receiver.
//!
//! Its buffers tune themselves, and Nagle's algorithm may join small messages.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Receiver, connection};
use crate::cpu::Meter;
use crate::sample::{Metric, Sample};
use crate::testbed::{Testbed, WARM_UP};

/// The receiver may take many small messages in one call.
const SMALLEST_READ: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    pub message: usize,
}

impl Stream {
    pub fn measure(&self, testbed: &Testbed) -> Result<Sample> {
        let mut best = self.stream(testbed, Receiver::Sleeping)?;
        // Polling spares the sender its wake-ups, but takes the socket's lock from it. With long
        // messages, either may win.
        if self.message > SMALLEST_READ {
            let polling = self.stream(testbed, Receiver::Polling)?;
            if polling.get(Metric::Bandwidth) > best.get(Metric::Bandwidth) {
                best = polling;
            }
        }
        Ok(best)
    }

    fn stream(&self, testbed: &Testbed, style: Receiver) -> Result<Sample> {
        let network = testbed.network;
        let [receiver, mut sender] = connection::open(network)?;
        sender.set_write_timeout(Some(testbed.time_limit()))?;
        receiver.set_read_timeout(Some(testbed.time_limit()))?;
        receiver.set_nonblocking(style == Receiver::Polling)?;

        let message = vec![0xa5; self.message];
        let meter = Meter::start(network.cpus())?;
        let rate = thread::scope(|scope| {
            // The receiver ends this by closing its socket.
            scope.spawn(move || while sender.write_all(&message).is_ok() {});
            network.server.enter()?;
            self.receive(receiver, testbed.duration())
        })?;
        Ok(Sample::of_stream(rate, self.message, meter.busy_cores()?))
    }

    /// Returns bytes a second.
    fn receive(&self, mut socket: TcpStream, duration: Duration) -> Result<f64> {
        let mut buffer = vec![0; self.message.max(SMALLEST_READ)];
        let mut rate_over = |span| {
            let (start, mut bytes) = (Instant::now(), 0);
            while start.elapsed() < span {
                let length = match socket.read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                    result => result?,
                };
                ensure!(length > 0, "the sender stopped early");
                bytes += length;
            }
            ensure!(bytes > 0, "the sender stalled");
            Ok(bytes as f64 / start.elapsed().as_secs_f64())
        };
        rate_over(WARM_UP)?;
        rate_over(duration)
    }
}
