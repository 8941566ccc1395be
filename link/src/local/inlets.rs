//! The rings that bring us packets.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::epoll;
use rxe_rs_os::{Doorbell, Private};
use rxe_rs_packet::Envelope;
use zerocopy::FromBytes;

use super::mapping::Mapping;
use super::records::{ADDRESSES, PathBytes, packets_in};
use super::ring::Reader;
use crate::interface::envelope_of;
use crate::slot::PeerId;

/// Of one ring in one call, so that ACKs keep its sender going.
const BYTES_AT_ONCE: usize = 128 << 10;

struct Inlet {
    reader: Reader<Mapping>,
    /// `None` for our own ring, which needs no waking.
    sender: Option<(PeerId, Doorbell)>,
    is_abandoned: bool,
    envelope: Envelope,
}

pub struct Inlets {
    /// An epoll set, which reports each ring of a doorbell once.
    doorbells: Arc<Private<OwnedFd>>,
    inlets: Vec<Inlet>,
    has_abandoned: bool,
}

impl Inlets {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            doorbells: Private::new(epoll::create(epoll::CreateFlags::CLOEXEC)?).into(),
            inlets: Vec::new(),
            has_abandoned: false,
        })
    }

    /// It is readable from when a sender rings until [`Self::request_wakes`].
    pub fn doorbells(&self) -> Arc<Private<OwnedFd>> {
        self.doorbells.clone()
    }

    pub fn open(&mut self, sender: Option<(PeerId, Doorbell)>, file: &File) -> io::Result<()> {
        let reader = Reader::new(Mapping::open(file)?);
        if let Some((_, doorbell)) = &sender {
            let edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
            epoll::add(
                &**self.doorbells,
                doorbell,
                epoll::EventData::new_u64(0),
                edges,
            )?;
        }
        // The lane may be asleep, and must hear of the first record too.
        reader.request_wake();
        self.inlets.push(Inlet {
            reader,
            sender,
            is_abandoned: false,
            envelope: Envelope::default(),
        });
        Ok(())
    }

    /// What the sender wrote before it left is still delivered.
    pub fn abandon(&mut self, sender: PeerId) {
        for inlet in (self.inlets.iter_mut())
            .filter(|inlet| inlet.sender.as_ref().is_some_and(|it| it.0 == sender))
        {
            (inlet.is_abandoned, self.has_abandoned) = (true, true);
        }
    }

    #[inline]
    pub fn have_input(&self) -> bool {
        self.inlets.iter().any(|inlet| !inlet.reader.is_empty())
    }

    /// `deliver` is told how many packets the bytes stand for. Returns how many bytes there were.
    #[inline]
    pub fn receive(
        &mut self,
        udp_port: u16,
        mut deliver: impl FnMut(Envelope, &[u8], u8),
    ) -> usize {
        let mut received = 0;
        for inlet in &mut self.inlets {
            inlet.reader.read(BYTES_AT_ONCE, |kind, bytes| {
                if let Some(count) = packets_in(kind) {
                    received += bytes.len();
                    deliver(inlet.envelope, bytes, count);
                } else if let (ADDRESSES, Ok(path)) = (kind, PathBytes::read_from_bytes(bytes)) {
                    inlet.envelope = envelope_of(&path.into(), udp_port, udp_port);
                }
            });
        }
        if self.has_abandoned && received == 0 {
            for inlet in self.inlets.extract_if(.., |inlet| inlet.is_abandoned) {
                // A copy of the descriptor elsewhere would keep it in the set.
                (inlet.sender)
                    .inspect(|(_, doorbell)| _ = epoll::delete(&**self.doorbells, doorbell));
            }
            self.has_abandoned = false;
        }
        received
    }

    /// Whatever comes after this rings a doorbell.
    pub fn request_wakes(&self) {
        if !self.inlets.is_empty() {
            rxe_rs_os::ready_tokens::<64>(&**self.doorbells).for_each(drop);
        }
        self.inlets
            .iter()
            .for_each(|inlet| inlet.reader.request_wake());
    }
}
