//! Packets on their way out, built side by side so that a run of them is one GSO batch.

use rxe_rs_packet::mad::QP1;
use rxe_rs_packet::{Envelope, MAX_PACKET_LEN, Qpn, icrc};
use rxe_rs_transport::{Fault, Path};

use super::{Senders, envelope_of};
use crate::sharing::Slot;

/// An outbox is sent at the end of the first batch past this, while its bytes are still in the cache.
const ENOUGH: usize = 192 << 10;
const CAPACITY: usize = ENOUGH + MAX_BATCH_LEN + 4 * MAX_PACKET_LEN;
/// Packets are sealed several at a time, which overlaps their sums, but before they leave the first cache.
const MOST_UNSEALED: usize = 12 << 10;
/// Longer than any ACK.
const SHORT_LEN: usize = 32;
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
    #[inline]
    fn takes(&self, len: usize) -> bool {
        len <= self.segment_len
            && self.len == self.segment_len * usize::from(self.segments)
            && self.segments < MAX_SEGMENTS
            && self.len + len <= MAX_BATCH_LEN
    }
}

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    bytes: Box<[u8]>,
    len: usize,
    /// The packets at the end that have no ICRC yet, and where they start.
    unsealed: (u16, usize),
    batches: Vec<Batch>,
    source_ports: [u16; 2],
    udp_port: u16,
    has_gso: bool,
    has_enough: bool,
    flow: icrc::Flow,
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
        if self.has_enough {
            return 0;
        }
        ((self.bytes.len() - self.len) / MAX_PACKET_LEN)
            .min(MAX_BATCHES.saturating_sub(self.batches.len()))
    }

    /// ACKs go with an outbox that has enough.
    #[inline]
    pub fn admit_acks(&mut self) {
        self.has_enough = false;
    }

    /// `build` writes all of the packet but its ICRC.
    #[inline]
    pub fn push(
        &mut self,
        path: &Path,
        dest_qp: Qpn,
        len: usize,
        build: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        build(&mut self.bytes[self.len..][..len])?;
        self.place(path, (dest_qp != QP1).then(|| Slot::of(dest_qp)), len);
        self.has_enough = self.len >= ENOUGH
            && len > SHORT_LEN
            && self.batches.last().is_some_and(|batch| !batch.takes(len));
        Ok(())
    }

    /// Puts the packet that lies at the end into a batch, whose place for it decides its ICRC.
    #[inline]
    fn place(&mut self, path: &Path, slot: Option<Slot>, len: usize) {
        let open = self.batches.last_mut().filter(|batch| {
            self.has_gso
                && slot.is_some()
                && batch.takes(len)
                && (batch.slot, &batch.path) == (slot, path)
        });
        if let Some(batch) = open {
            batch.len += len;
            batch.segments += 1;
        } else {
            self.seal();
            self.batches.push(Batch {
                path: *path,
                slot,
                start: self.len,
                len,
                segment_len: len,
                segments: 1,
                kept: false,
            });
        }
        self.len += len;
        self.unsealed.0 += 1;
        if self.len - self.unsealed.1 >= MOST_UNSEALED {
            self.seal();
        }
    }

    #[inline(never)]
    fn seal(&mut self) {
        let (count, start) = std::mem::replace(&mut self.unsealed, (0, self.len));
        if let Some(batch) = self.batches.last().filter(|_| count != 0) {
            let envelope = self.envelope(&batch.path, batch.segments - count);
            let packets = self.bytes[start..self.len].chunks_mut(batch.segment_len);
            self.flow.seal(&envelope, packets);
        }
    }

    #[inline]
    pub fn envelope(&self, path: &Path, id: u16) -> Envelope {
        let source_port = self.source_ports[usize::from(!path.source.is_ipv4())];
        Envelope {
            id,
            ..envelope_of(path, source_port, self.udp_port)
        }
    }

    /// Spoils the packet that was pushed last, whose length is `len`.
    pub fn damage(&mut self, len: usize, random: u32) {
        self.seal();
        if let Some(batch) = self.batches.last() {
            let envelope = self.envelope(&batch.path, batch.segments - 1);
            icrc::damage(&envelope, &mut self.bytes[self.len - len..self.len], random);
        }
    }

    /// The batches of one send.
    pub(super) fn batches(&mut self) -> impl Iterator<Item = (&Batch, &[u8])> {
        self.seal();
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
        (self.has_enough, self.unsealed) = (false, (0, 0));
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
                self.place(&batch.path, batch.slot, len);
            }
        }
        before - self.len
    }
}
