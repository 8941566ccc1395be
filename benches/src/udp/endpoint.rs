//! A pair of UDP sockets across the link, each with its own pinned thread.

use std::io::{ErrorKind, IoSlice};
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{
    ControlMessage, MsgFlags, Shutdown, getsockopt, sendmsg, setsockopt, shutdown, sockopt,
};

use crate::network::Host;
use crate::testbed::Testbed;

pub struct Endpoint<'a> {
    socket: UdpSocket,
    other_side_left: &'a AtomicBool,
    deadline: Instant,
}

/// Runs `measure` on the server, and `assist` on the client until the measurement ends.
pub fn run_pair(
    testbed: &Testbed,
    prepare: impl Fn(&UdpSocket) -> Result<()>,
    measure: impl FnOnce(&Endpoint) -> Result<Option<f64>>,
    assist: impl FnOnce(&Endpoint) -> Result<()> + Send,
) -> Result<f64> {
    let network = &testbed.network;
    let left = AtomicBool::new(false);
    let deadline = Instant::now() + testbed.time_limit();
    let open = |host| -> Result<Endpoint> {
        let socket = bind(host, testbed.socket_buffer)?;
        prepare(&socket)?;
        Ok(Endpoint {
            socket,
            other_side_left: &left,
            deadline,
        })
    };
    let (server, client) = (open(&network.server)?, open(&network.client)?);
    // Connected sockets skip a route lookup that RoCE must pay for; a peer gets every advantage.
    server.socket.connect(client.socket.local_addr()?)?;
    client.socket.connect(server.socket.local_addr()?)?;

    thread::scope(|scope| {
        let assistant = scope.spawn(|| {
            let result = network.client.enter().and_then(|()| assist(&client));
            server.leave();
            result
        });
        let figure = network.server.enter().and_then(|()| measure(&server));
        client.leave();
        let assisted = assistant.join().expect("a peer's thread panicked");
        let figure = figure?;
        assisted?;
        figure.context("the client stopped early")
    })
}

/// The socket buffer size that the kernel grants, which `rmem_max` may cap.
pub fn granted_buffer(testbed: &Testbed) -> Result<usize> {
    let socket = bind(&testbed.network.server, testbed.socket_buffer)?;
    // The kernel doubles a request, to allow for its own overhead.
    Ok(getsockopt(&socket, sockopt::RcvBuf)? / 2)
}

fn bind(host: &Host, buffer: usize) -> Result<UdpSocket> {
    host.enter()?;
    let socket = UdpSocket::bind((host.address, 0))?;
    socket.set_nonblocking(true)?;
    setsockopt(&socket, sockopt::RcvBuf, &buffer)?;
    setsockopt(&socket, sockopt::SndBuf, &buffer)?;
    Ok(socket)
}

impl Endpoint<'_> {
    /// `None` once the other side has left.
    pub fn send(&self, datagram: &[u8]) -> Result<Option<usize>> {
        self.spin(|| self.socket.send(datagram))
    }

    /// As [`Self::send`], for packets of `segment` bytes.
    pub fn send_batch(&self, packets: &[u8], segment: usize) -> Result<Option<usize>> {
        if packets.len() <= segment {
            return self.send(packets);
        }
        let (socket, parts) = (self.socket.as_raw_fd(), [IoSlice::new(packets)]);
        let control = [ControlMessage::UdpGsoSegments(&(segment as u16))];
        self.spin(|| {
            Ok(sendmsg::<()>(
                socket,
                &parts,
                &control,
                MsgFlags::empty(),
                None,
            )?)
        })
    }

    /// `None` once the other side has left.
    pub fn receive(&self, buffer: &mut [u8]) -> Result<Option<usize>> {
        self.spin(|| self.socket.recv(buffer))
    }

    /// From now on, receive only with [`Self::sleep_to_receive`].
    pub fn allow_sleep(&self) -> Result<()> {
        Ok(self.socket.set_nonblocking(false)?)
    }

    /// False after [`Self::leave`]. It has no timeout, which would start a timer for each sleep.
    pub fn sleep_to_receive(&self, buffer: &mut [u8]) -> Result<bool> {
        Ok(self.socket.recv(buffer)? > 0)
    }

    /// Ends the spinning on both sides, and wakes a thread that sleeps on this one.
    pub fn leave(&self) {
        self.other_side_left.store(true, Ordering::Relaxed);
        // It fails only for a socket that is not connected.
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Read);
    }

    /// False once the other side has left.
    pub fn spin_until(&self, condition: impl Fn() -> bool) -> Result<bool> {
        let check = || condition().then_some(0).ok_or(ErrorKind::WouldBlock.into());
        Ok(self.spin(check)?.is_some())
    }

    fn spin(&self, mut call: impl FnMut() -> std::io::Result<usize>) -> Result<Option<usize>> {
        let mut attempts = 0_u64;
        while !self.other_side_left.load(Ordering::Relaxed) {
            match call() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => attempts += 1,
                result => return Ok(Some(result?)),
            }
            // Reading the clock on every turn would add to the latency.
            if attempts.is_multiple_of(1024) {
                ensure!(Instant::now() < self.deadline, "the loop stalled");
            }
        }
        Ok(None)
    }
}
