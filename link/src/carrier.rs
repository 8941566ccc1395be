//! Moves one lane's packets: out of its [`Egress`], and in from its socket and its rings.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use rxe_rs_os::log::{Kind, Weight, defer};
use rxe_rs_packet::{Envelope, Packet};
use rxe_rs_settings::{Direction, Error, Settings};
use rxe_rs_transport::Counter;

use crate::capture::Capture;
use crate::egress::{Egress, Queues};
use crate::faults::rules::Faults;
use crate::interface::{Ledger, Origin, Sink, Transit, management_mad};
use crate::local::inlets::Inlets;
use crate::local::pace::Pace;
use crate::port::addresses::Addresses;
use crate::udp::datapath::UdpPath;
use crate::udp::message::Datagram;
use crate::udp::sockets::{Receiver, report_hop_limit};
use crate::wrappers::Wrappers;

/// While only the same-host link brings packets, a poller spares the socket for this many polls.
const SOCKET_REST: u8 = 15;

pub struct Carrier {
    udp: UdpPath,
    pub inlets: Inlets,
    pace: Pace,
    wrappers: Option<Box<Wrappers>>,
    addresses: Addresses,
    is_local: bool,
    socket_rest: u8,
}

impl Carrier {
    pub fn new(
        settings: &Settings,
        receiver: Receiver,
        addresses: Addresses,
    ) -> Result<Self, Error> {
        Ok(Self {
            udp: UdpPath::new(settings, receiver)?,
            inlets: Inlets::new()?,
            pace: Pace::default(),
            wrappers: Wrappers::new(Capture::open(settings, addresses.own()), Direction::In),
            addresses,
            is_local: false,
            socket_rest: 0,
        })
    }

    /// Call it whenever they have changed.
    pub fn follow(&mut self, faults: &Arc<Faults>) {
        Wrappers::follow(&mut self.wrappers, faults, Direction::In);
    }

    /// Whether the last packet came by the same-host link.
    #[inline]
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// Makes later packets come with their hop limit. That costs time, and only UD shows it.
    pub fn report_hop_limits(&self) -> io::Result<()> {
        report_hop_limit(&self.udp.receiver)
    }

    /// Sends without waiting. What a socket has no room for stays queued.
    #[inline]
    pub fn send(&mut self, egress: &mut Egress, ledger: &mut Ledger) {
        let Queues { outbox, outlets } = &mut egress.queues;
        if outlets.need_flush() {
            self.pace.note_write();
            outlets.flush(&mut self.inlets);
        }
        if !outbox.is_empty() {
            ledger.add(Counter::SentBytes, self.udp.send(outbox, ledger.now) as u64);
        }
        if !outbox.errors.is_empty() {
            egress.take_send_errors(ledger);
        }
    }

    /// Hands over what has arrived, without waiting, and returns whether there was any.
    /// A caller that `is_spinning` will call again at once, and may be given only a part.
    #[inline]
    pub fn receive(&mut self, is_spinning: bool, sink: &mut impl Sink) -> bool {
        let now = sink.ledger().now;
        let mut local = 0;
        if !(is_spinning && self.pace.rests(now)) {
            local = self.receive_local(sink);
            self.pace.note_look(local != 0, now);
        }
        let Self {
            udp,
            wrappers,
            addresses,
            ..
        } = self;
        let rests = is_spinning && self.is_local && self.socket_rest != 0;
        let datagrams = match rests {
            true => 0,
            false => udp.receive(is_spinning, |datagram| {
                addresses.refresh();
                admit_datagram(wrappers, addresses, datagram, sink)
            }),
        };
        self.socket_rest = if rests {
            self.socket_rest - 1
        } else {
            SOCKET_REST
        };
        self.is_local = datagrams == 0 && (local != 0 || self.is_local);
        release_delayed(wrappers, sink) || local + datagrams != 0
    }

    /// Returns how many bytes the rings had.
    #[inline]
    fn receive_local(&mut self, sink: &mut impl Sink) -> usize {
        let wrappers = &mut self.wrappers;
        (self.inlets).receive(self.udp.udp_port, |envelope, bytes, count| {
            let mut transit = Transit::new(envelope, Origin::Memory);
            if count != 1 && wrappers.is_some() {
                let run = Packet::parse_run(bytes, count).ok();
                return admit_singly(wrappers, transit, run, sink);
            }
            transit.count = count;
            admit(wrappers, &mut transit, bytes, sink)
        })
    }

    /// Takes a packet that another process's socket has received for us.
    pub fn admit_forwarded(&mut self, envelope: Envelope, packet: &[u8], sink: &mut impl Sink) {
        admit(
            &mut self.wrappers,
            &mut Transit::new(envelope, Origin::Forwarded),
            packet,
            sink,
        );
    }

    /// When there is next something to receive, if no datagram comes and no doorbell rings.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        match self.inlets.have_input() {
            true => Some(now),
            false => self.wrappers.as_ref()?.deadline(),
        }
    }
}

#[inline]
fn admit(
    wrappers: &mut Option<Box<Wrappers>>,
    transit: &mut Transit,
    packet: &[u8],
    sink: &mut impl Sink,
) {
    match wrappers {
        None => _ = sink.take(transit, packet),
        Some(some) => {
            some.pass(transit, packet, sink);
            release_delayed(wrappers, sink);
        }
    }
}

/// Captures and faults see each packet of a run.
#[cold]
fn admit_singly(
    wrappers: &mut Option<Box<Wrappers>>,
    mut transit: Transit,
    run: Option<Packet>,
    sink: &mut impl Sink,
) {
    let Some(run) = run else {
        return sink.ledger().add(Counter::Malformed, 1);
    };
    let mut bytes = Vec::new();
    run.split(|packet| {
        bytes.clear();
        packet.append_to(&mut bytes);
        admit(wrappers, &mut transit, &bytes, sink);
    });
}

/// Returns whether there were any.
#[inline]
fn release_delayed(wrappers: &mut Option<Box<Wrappers>>, sink: &mut impl Sink) -> bool {
    let release = || wrappers.as_mut()?.release(sink).then_some(());
    std::iter::from_fn(release).count() != 0
}

#[inline]
fn admit_datagram(
    wrappers: &mut Option<Box<Wrappers>>,
    addresses: &Addresses,
    datagram: Datagram,
    sink: &mut impl Sink,
) {
    if !addresses.came_by_its_interface(datagram.envelope.destination, datagram.ifindex)
        && management_mad(datagram.bytes).is_none()
    {
        return drop_misrouted(addresses, &datagram, sink.ledger());
    }
    if datagram.bytes.is_empty() {
        sink.ledger().add(Counter::Malformed, 1);
    }
    let mut transit = Transit::new(datagram.envelope, Origin::Socket);
    for packet in datagram.bytes.chunks(datagram.segment_len) {
        admit(wrappers, &mut transit, packet, sink);
        // The packets of a batch most likely have consecutive IDs.
        transit.envelope.id = transit.envelope.id.wrapping_add(1);
    }
}

#[cold]
fn drop_misrouted(addresses: &Addresses, datagram: &Datagram, ledger: &mut Ledger) {
    let Envelope {
        source,
        destination,
        ..
    } = datagram.envelope;
    // Every socket gets a multicast packet, whichever interface the group's members are on.
    if destination.is_multicast() {
        return;
    }
    ledger.add(
        Counter::Foreign,
        datagram.bytes.chunks(datagram.segment_len).len() as u64,
    );
    let weight = if addresses.have(destination) {
        Weight::Mistake
    } else {
        Weight::Routine
    };
    defer(weight, Kind::new("misrouted", ()), || {
        format!(
            "a packet from {} is dropped: it came by another interface than the one that has {}: \
             mend the peer's route, and with two interfaces in one subnet set \
             net.ipv4.conf.all.arp_ignore=1",
            source.ip(),
            destination.ip()
        )
    });
}
