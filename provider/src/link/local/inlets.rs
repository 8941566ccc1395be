//! The rings that bring us packets.

use std::fs::File;
use std::io;

use rxe_rs_packet::Envelope;
use zerocopy::FromBytes;

use super::mapping::Mapping;
use super::ring::Reader;
use super::{ADDRESSES, PACKET, PathBytes};
use crate::link::envelope_of;
use crate::sharing::PeerId;

/// Of one ring in one turn, so that ACKs keep its sender going.
const TURN_BYTES: usize = 128 << 10;

struct Inlet {
    reader: Reader<Mapping>,
    /// `None` for our own ring.
    sender: Option<PeerId>,
    is_abandoned: bool,
    envelope: Envelope,
}

#[derive(Default)]
pub(crate) struct Inlets {
    inlets: Vec<Inlet>,
    has_abandoned: bool,
}

impl Inlets {
    pub fn open(&mut self, sender: Option<PeerId>, file: &File) -> io::Result<()> {
        self.inlets.push(Inlet {
            reader: Reader::new(Mapping::open(file)?),
            sender,
            is_abandoned: false,
            envelope: Envelope::default(),
        });
        Ok(())
    }

    /// What the sender wrote before it left is still delivered.
    pub fn abandon(&mut self, sender: PeerId) {
        for inlet in (self.inlets.iter_mut()).filter(|inlet| inlet.sender == Some(sender)) {
            (inlet.is_abandoned, self.has_abandoned) = (true, true);
        }
    }

    #[inline]
    pub fn have_input(&self) -> bool {
        self.inlets.iter().any(|inlet| !inlet.reader.is_empty())
    }

    /// Returns how many bytes of packets there were.
    #[inline]
    pub fn receive(&mut self, udp_port: u16, mut deliver: impl FnMut(Envelope, &[u8])) -> usize {
        let mut received = 0;
        for inlet in &mut self.inlets {
            inlet.reader.read(TURN_BYTES, |kind, bytes| {
                if kind == PACKET {
                    received += bytes.len();
                    deliver(inlet.envelope, bytes);
                } else if let (ADDRESSES, Ok(path)) = (kind, PathBytes::read_from_bytes(bytes)) {
                    inlet.envelope = envelope_of(&path.into(), udp_port, udp_port);
                }
            });
        }
        if self.has_abandoned && received == 0 {
            self.inlets.retain(|inlet| !inlet.is_abandoned);
            self.has_abandoned = false;
        }
        received
    }

    /// Whatever comes after this brings news.
    pub fn request_bells(&self) {
        self.inlets
            .iter()
            .for_each(|inlet| inlet.reader.request_bell());
    }
}
