//! How packets move: through UDP sockets in two ways, and through shared memory.

mod addresses;
mod gso;
mod local;
mod message;
mod mmsg;
mod outbox;
mod prober;
mod rhythm;
mod senders;
mod sockets;
mod uring;

use std::io;
use std::sync::Arc;

use memmap2::MmapMut;
use rxe_rs_packet::Envelope;
use rxe_rs_transport::Path;
use socket2::Socket;

use self::message::Messages;
use self::rhythm::Rhythm;
use self::uring::Rings;
use crate::system::Private;
use crate::{Datapath, Error, Settings};
pub(crate) use addresses::Addresses;
pub(crate) use local::{Inlets, Outlets, PathBytes};
pub(crate) use outbox::{Outbox, SendError};
pub(crate) use prober::Prober;
pub(crate) use senders::Senders;
pub(crate) use sockets::{bind_receiver, join_group};

/// How many datagrams one call receives. Each may be a whole GRO batch.
const BUFFERS: usize = 16;
/// The longest datagram, after its address and control messages.
const BUFFER_LEN: usize = (1 << 16) + 4096;

/// The socket on the RoCE port.
pub(crate) type Receiver = Arc<Private<Socket>>;

/// What the kernel hands over at once: packets of one flow, all but the last of one length.
pub(crate) struct Datagram<'a> {
    pub envelope: Envelope,
    pub segment_len: usize,
    /// The interface that it came by.
    pub ifindex: u32,
    /// Set in an error queue, where the source is whom we had sent to.
    errno: i32,
    pub bytes: &'a [u8],
}

/// As with the kernel's RoCE, the route gives a unicast packet its hop limit, whatever the program
/// has asked for. This is the usual one. IP cannot send with none.
fn hop_limit(path: &Path) -> u8 {
    const DEFAULT: u8 = 64;
    if path.hop_limit == 0 || !path.destination.is_multicast() {
        DEFAULT
    } else {
        path.hop_limit
    }
}

/// As a packet on this path arrives, if it passes no router.
#[inline]
pub(crate) fn envelope_of(path: &Path, source_port: u16, destination_port: u16) -> Envelope {
    Envelope {
        source: path.source,
        destination: path.destination,
        source_port,
        destination_port,
        traffic_class: path.traffic_class,
        hop_limit: hop_limit(path),
        id: 0,
    }
}

pub(crate) struct Link {
    /// Dropped first, as the kernel may hold their buffers.
    rings: Rings,
    receiver: Receiver,
    udp_port: u16,
    buffers: MmapMut,
    messages: Messages,
    rhythm: Rhythm,
}

impl Link {
    pub fn new(settings: &Settings, receiver: Receiver) -> Result<Self, Error> {
        let mut buffers = MmapMut::map_anon(BUFFERS * BUFFER_LEN)?;
        let rings = match settings.datapath {
            Datapath::Mmsg => Rings::none(),
            Datapath::Uring => Rings::new(&mut buffers).map_err(Error::UringRefused)?,
            Datapath::Auto => Rings::new(&mut buffers).unwrap_or_else(|_| Rings::none()),
        };
        Ok(Self {
            rings,
            receiver,
            udp_port: settings.udp_port,
            buffers,
            messages: Messages::default(),
            rhythm: Rhythm::default(),
        })
    }

    pub fn udp_port(&self) -> u16 {
        self.udp_port
    }

    pub fn serve_datagrams(&self) -> io::Result<()> {
        sockets::report_hop_limit(&self.receiver)
    }

    /// Hands over what has arrived, without waiting, and returns how many datagrams that was.
    /// A caller that `is_spinning` will call again at once, and may be given only a part.
    pub fn receive(&mut self, is_spinning: bool, mut deliver: impl FnMut(Datagram)) -> usize {
        let (udp_port, mut bytes_in) = (self.udp_port, 0);
        let deliver = |name: &[u8], control: &[u8], bytes: &[u8]| {
            bytes_in += bytes.len();
            deliver(message::parse(name, control, bytes, udp_port));
        };
        let datagrams = if is_spinning && self.rhythm.expects_lone_datagram() {
            mmsg::receive::<1>(&self.receiver, 0, &mut self.buffers, deliver)
        } else if let Some(ring) = self.rings.for_this_thread(&mut self.buffers) {
            ring.receive(&self.receiver, &mut self.buffers, deliver)
        } else {
            mmsg::receive::<BUFFERS>(&self.receiver, 0, &mut self.buffers, deliver)
        };
        self.rhythm.note(datagrams, bytes_in);
        datagrams
    }

    /// Sends without waiting. What the socket has no room for stays in `outbox`.
    /// Returns the bytes that left.
    pub fn send(&mut self, outbox: &mut Outbox) -> usize {
        if outbox.is_empty() {
            return 0;
        }
        let (messages, is_batch) = self.messages.fill(outbox);
        let on_failure = |index, error: io::Error| {
            outbox.note_failure(index, error.raw_os_error().unwrap_or(libc::EIO))
        };
        // For one short datagram, a ring's bookkeeping only adds to the latency.
        let ring = is_batch.then(|| self.rings.for_this_thread(&mut self.buffers));
        match ring.flatten() {
            Some(ring) => ring.send(messages, on_failure),
            None => mmsg::send(messages, on_failure),
        }
        outbox.end_send()
    }
}
