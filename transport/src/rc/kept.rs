//! The SEND and WRITE packets that have come beyond a gap, so that only the gap is sent again.

use std::collections::VecDeque;

use rxe_rs_packet::{Bth, Operation, Packet, Psn, Service};

use crate::{Host, Route, flow};

/// A packet that is further ahead is more likely another connection's.
const FURTHEST: i32 = 1 << 14;

#[derive(Debug, Default)]
pub(super) struct Kept {
    /// Its window bounds what all QPs keep of one peer.
    pub route: Route,
    /// In order.
    packets: VecDeque<(Psn, Vec<u8>)>,
}

fn cost(len: usize) -> u64 {
    flow::cost(1, len as u64)
}

impl Kept {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub fn last(&self) -> Option<Psn> {
        self.packets.back().map(|&(psn, _)| psn)
    }

    pub fn insert(&mut self, packet: &Packet, expected: Psn, host: &mut impl Host) {
        let (psn, len) = (packet.bth.psn(), packet.wire_len());
        let place = (self.packets).binary_search_by_key(&0, |(kept, _)| kept.since(psn));
        if let Err(place) = place
            && packet.opcode.service == Service::Rc
            && matches!(packet.opcode.operation, Operation::Send | Operation::Write)
            && psn.since(expected) < FURTHEST
            && host.window(self.route).keep(cost(len))
        {
            let mut bytes = Vec::with_capacity(len);
            (packet.parts().into_iter()).for_each(|part| bytes.extend_from_slice(part));
            bytes.resize(len, 0);
            self.packets.insert(place, (psn, bytes));
        }
    }

    /// The packet with this PSN. Earlier ones go too.
    pub fn take(&mut self, expected: Psn, host: &mut impl Host) -> Option<Vec<u8>> {
        while let Some((psn, bytes)) =
            (self.packets).pop_front_if(|(psn, _)| psn.since(expected) <= 0)
        {
            host.window(self.route).release_kept(cost(bytes.len()));
            if psn == expected {
                return Some(bytes);
            }
        }
        None
    }

    /// The hint of a NAK: how many packets are missing before these. 0 asks for all to come again.
    pub fn gap(&self, expected: Psn) -> u8 {
        let gap =
            (self.packets.front()).and_then(|(psn, _)| u8::try_from(psn.since(expected)).ok());
        gap.filter(|&gap| gap <= Bth::LARGEST_HINT).unwrap_or(0)
    }

    pub fn clear(&mut self, host: &mut impl Host) {
        for (_, bytes) in std::mem::take(&mut self.packets) {
            host.window(self.route).release_kept(cost(bytes.len()));
        }
    }
}
