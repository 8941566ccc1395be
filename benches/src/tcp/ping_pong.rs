//! One message at a time, and its echo, on a TCP connection.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Receiver, connection};
use crate::round_trip;
use crate::sample::Sample;
use crate::testbed::Testbed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PingPong {
    pub message: usize,
    /// Both ends wait alike.
    pub receiver: Receiver,
    pub span: Span,
}

/// The part of a round trip that counts, which must be the part that perftest reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Span {
    OneWay,
    RoundTrip,
}

impl PingPong {
    pub fn measure(&self, testbed: &Testbed) -> Result<Sample> {
        let network = testbed.network;
        let ends = connection::open(network)?;
        for end in &ends {
            end.set_nodelay(true)?;
            end.set_nonblocking(self.receiver == Receiver::Polling)?;
        }
        // A timeout would start a timer for each sleep, so each side ends the other by closing.
        let [server, client] = ends;
        let trip = thread::scope(|scope| {
            let echo = scope.spawn(|| network.server.enter().and_then(|()| self.echo(server)));
            let trip = self.ping(client, testbed.duration());
            echo.join().expect("a peer's thread panicked")?;
            trip?.context("the server stopped early")
        })?;
        Ok(Sample::of_latency(match self.span {
            Span::OneWay => trip / 2.0,
            Span::RoundTrip => trip,
        }))
    }

    fn ping(&self, mut socket: TcpStream, duration: Duration) -> Result<Option<f64>> {
        let mut message = vec![0; self.message];
        round_trip::median(duration, || {
            socket.write_all(&message)?;
            receive(&mut socket, &mut message)
        })
    }

    fn echo(&self, mut socket: TcpStream) -> Result<()> {
        let mut message = vec![0; self.message];
        while receive(&mut socket, &mut message)? {
            socket.write_all(&message)?;
        }
        Ok(())
    }
}

/// False once the other side has closed.
fn receive(socket: &mut TcpStream, mut rest: &mut [u8]) -> Result<bool> {
    while !rest.is_empty() {
        match socket.read(rest) {
            Ok(0) => return Ok(false),
            Ok(length) => rest = &mut rest[length..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(true)
}
