//! Packets on their way out, built side by side so that a run of them is one GSO batch.

use rxe_rs_packet::mad::QP1;
use rxe_rs_packet::{Envelope, Headers, MAX_PACKET_LEN, icrc};
use rxe_rs_transport::{Fault, Path};

use super::Senders;
use crate::sharing::Slot;

/// Small enough to stay in a core's cache.
const CAPACITY: usize = 68 * MAX_PACKET_LEN;
pub(super) const MAX_BATCHES: usize = 64;
/// The kernel's limits for one send.
const MAX_SEGMENTS: u16 = 64;
const MAX_BATCH_LEN: usize = 65_535 - 40 - 8;

#[derive(Clone, Copy, Debug)]
pub(super) struct Batch {
    pub path: Path,
    /// The receiving host steers a whole batch by its first packet. Each MAD may be for another slot.
    slot: Option<Slot>,
    start: usize,
    len: usize,
    pub segment_len: usize,
    pub segments: u16,
    kept: bool,
}

impl Batch {
    /// IP cannot send with none.
    pub fn hop_limit(&self) -> u8 {
        const DEFAULT: u8 = 64;
        if self.path.hop_limit == 0 {
            DEFAULT
        } else {
            self.path.hop_limit
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    bytes: Box<[u8]>,
    len: usize,
    batches: Vec<Batch>,
    source_ports: [u16; 2],
    udp_port: u16,
    has_gso: bool,
}

impl Outbox {
    pub fn new(senders: &Senders) -> Self {
        Self {
            bytes: vec![0; CAPACITY].into(),
            source_ports: senders.ports,
            udp_port: senders.udp_port,
            has_gso: senders.has_gso,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// How many more packets surely fit.
    #[inline]
    pub fn room(&self) -> usize {
        ((self.bytes.len() - self.len) / MAX_PACKET_LEN)
            .min(MAX_BATCHES.saturating_sub(self.batches.len()))
    }

    #[inline]
    pub fn push(
        &mut self,
        path: &Path,
        headers: &Headers,
        fill: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let len = headers.packet_len();
        fill(headers.emit(&mut self.bytes[self.len..][..len]))?;
        let dest_qp = headers.dest_qp();
        self.seal(path, (dest_qp != QP1).then(|| Slot::of(dest_qp)), len);
        Ok(())
    }

    /// Puts the packet that lies at the end into a batch, whose place for it decides its ICRC.
    fn seal(&mut self, path: &Path, slot: Option<Slot>, len: usize) {
        let open = self.batches.last_mut().filter(|batch| {
            self.has_gso
                && slot.is_some()
                && len <= batch.segment_len
                && batch.len == batch.segment_len * usize::from(batch.segments)
                && batch.segments < MAX_SEGMENTS
                && batch.len + len <= MAX_BATCH_LEN
                && (batch.slot, &batch.path) == (slot, path)
        });
        let id = match open {
            Some(batch) => {
                batch.len += len;
                batch.segments += 1;
                batch.segments - 1
            }
            None => {
                self.batches.push(Batch {
                    path: *path,
                    slot,
                    start: self.len,
                    len,
                    segment_len: len,
                    segments: 1,
                    kept: false,
                });
                0
            }
        };
        let envelope = Envelope {
            source: path.source,
            destination: path.destination,
            source_port: self.source_ports[usize::from(!path.source.is_ipv4())],
            destination_port: self.udp_port,
            id,
            ..Envelope::default()
        };
        icrc::seal(&envelope, &mut self.bytes[self.len..][..len]);
        self.len += len;
    }

    /// The batches of one send.
    pub(super) fn batches(&self) -> impl Iterator<Item = (&Batch, &[u8])> {
        self.batches
            .iter()
            .take(MAX_BATCHES)
            .map(|batch| (batch, &self.bytes[batch.start..][..batch.len]))
    }

    pub(super) fn keep(&mut self, index: usize) {
        self.batches[index].kept = true;
    }

    /// The interface cannot segment.
    pub(super) fn keep_unbatched(&mut self, index: usize) {
        if self.batches[index].segments > 1 {
            self.has_gso = false;
            self.keep(index);
        }
    }

    /// Returns how many bytes that was.
    pub(super) fn clear_sent(&mut self) -> usize {
        let before = std::mem::take(&mut self.len);
        if self.batches.len() <= MAX_BATCHES && self.batches.iter().all(|batch| !batch.kept) {
            self.batches.clear();
            return before;
        }
        let unsent = self
            .batches
            .drain(..)
            .enumerate()
            .filter(|(index, batch)| batch.kept || *index >= MAX_BATCHES);
        let unsent: Vec<Batch> = unsent.map(|(_, batch)| batch).collect();
        for batch in unsent {
            let end = batch.start + batch.len;
            for start in (batch.start..end).step_by(batch.segment_len) {
                let len = batch.segment_len.min(end - start);
                self.bytes.copy_within(start..start + len, self.len);
                self.seal(&batch.path, batch.slot, len);
            }
        }
        before - self.len
    }
}
