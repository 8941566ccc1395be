//! Chooses the system calls that send and receive a lane's datagrams.

use std::io;
use std::time::Instant;

use memmap2::MmapMut;
use rxe_rs_os::checkers::valgrind;
use rxe_rs_settings::{Datapath, Error, Settings};

use super::arrivals::{Arrivals, Expected};
use super::message::{BUFFER_LEN, BUFFERS, Datagram, Messages};
use super::outbox::Outbox;
use super::sockets::Receiver;
use super::uring::Rings;
use super::{message, mmsg};

pub struct UdpPath {
    /// Dropped first, as the kernel may hold their buffers.
    rings: Rings,
    pub receiver: Receiver,
    pub udp_port: u16,
    buffers: MmapMut,
    messages: Messages,
    arrivals: Arrivals,
}

impl UdpPath {
    pub fn new(settings: &Settings, receiver: Receiver) -> Result<Self, Error> {
        let mut buffers = MmapMut::map_anon(BUFFERS * BUFFER_LEN)?;
        let rings = match settings.datapath {
            Datapath::Uring => Rings::new(&mut buffers).map_err(Error::UringRefused)?,
            // valgrind does not see what a ring writes, and some releases abort on one.
            Datapath::Auto if valgrind::is_present() => Rings::none(),
            Datapath::Auto => Rings::new(&mut buffers).unwrap_or_else(|_| Rings::none()),
            _ => Rings::none(),
        };
        Ok(Self {
            rings,
            receiver,
            udp_port: settings.udp_port,
            buffers,
            messages: Messages::default(),
            arrivals: Arrivals::default(),
        })
    }

    /// Returns how many datagrams there were.
    pub fn receive(&mut self, is_spinning: bool, mut deliver: impl FnMut(Datagram)) -> usize {
        match self.fill_buffers(is_spinning, &mut deliver) {
            // ACKs leave after this call, and fewer of them are needed if it takes more.
            BUFFERS => BUFFERS + self.fill_buffers(is_spinning, &mut deliver),
            datagrams => datagrams,
        }
    }

    fn fill_buffers(&mut self, is_spinning: bool, deliver: &mut impl FnMut(Datagram)) -> usize {
        let (udp_port, mut bytes_in) = (self.udp_port, 0);
        let deliver = |name: &[u8], control: &[u8], bytes: &[u8]| {
            bytes_in += bytes.len();
            deliver(message::parse(name, control, bytes, udp_port));
        };
        let expected = self.arrivals.expected();
        let datagrams = if is_spinning && expected == Expected::Lone {
            mmsg::receive::<1>(&self.receiver, 0, &mut self.buffers, deliver)
        } else if expected == Expected::Other
            && let Some(ring) = self.rings.for_this_thread(&mut self.buffers)
        {
            ring.receive(&self.receiver, &mut self.buffers, deliver)
        } else {
            mmsg::receive::<BUFFERS>(&self.receiver, 0, &mut self.buffers, deliver)
        };
        self.arrivals.note(datagrams, bytes_in);
        datagrams
    }

    /// Returns the bytes that left. They are copied, because zero-copy sends were a fifth slower.
    pub fn send(&mut self, outbox: &mut Outbox, now: Instant) -> usize {
        let messages = self.messages.fill(outbox);
        let on_failure = |index, error: io::Error| {
            outbox.note_failure(index, error.raw_os_error().unwrap_or(libc::EIO))
        };
        // One submission serves several sockets, where `sendmmsg` needs a call for each. On one
        // socket a ring saves nothing, and each request costs 0.3 µs more than an entry.
        let has_several_sockets = messages.windows(2).any(|it| it[0].socket != it[1].socket);
        let ring = has_several_sockets.then(|| self.rings.for_this_thread(&mut self.buffers));
        match ring.flatten() {
            Some(ring) => ring.send(messages, on_failure),
            None => mmsg::send(messages, on_failure),
        }
        outbox.end_send(now)
    }
}
