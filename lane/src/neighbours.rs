//! The processes of this host whose memory the lane's QPs may reach directly.

use rxe_rs_link::{Ledger, PeerId, Slot};
use rxe_rs_memory::{Invitation, Neighbour, Served};
use rxe_rs_os::Milestone;
use rxe_rs_packet::{Aeth, AtomicAckEth, AtomicEth, Bth, Qpn, Reth, icrc};
use rxe_rs_transport::{Counter, DirectOperation, DirectRequest};

/// The order of a [`Served`].
pub const SERVED_COUNTERS: [Counter; 4] = [
    Counter::Received,
    Counter::ReceivedBytes,
    Counter::Sent,
    Counter::SentBytes,
];

enum Known {
    /// With our own slot.
    Invited(Invitation, Slot),
    Open(Box<Neighbour>),
}

/// By slot.
#[derive(Default)]
pub struct Neighbours(Vec<Option<(PeerId, Known)>>);

impl Neighbours {
    pub fn meet(&mut self, member: PeerId, slot: Slot, invitation: Option<Invitation>, own: Slot) {
        (self.0).resize_with(self.0.len().max(slot.index() + 1), || None);
        self.0[slot.index()] = invitation.map(|it| (member, Known::Invited(it, own)));
    }

    /// One that is open stays until its slot is taken, as it may have left owing an ACK.
    pub fn note_departure(&mut self, member: PeerId, slot: Slot) {
        let place = self.0.get_mut(slot.index());
        match place.filter(|place| place.as_ref().is_some_and(|it| it.0 == member)) {
            Some(Some((_, Known::Open(neighbour)))) => neighbour.note_departure(),
            Some(place) => *place = None,
            None => {}
        }
    }

    /// The one that has this QP.
    #[inline]
    pub(crate) fn find(&mut self, qpn: Qpn) -> Option<&mut Neighbour> {
        let place = self.0.get_mut(Slot::of(qpn).index())?;
        if let Some((member, Known::Invited(invitation, own))) = *place {
            let opened = Neighbour::open(invitation, own.0).ok();
            *place = opened.map(|neighbour| (member, Known::Open(neighbour.into())));
        }
        match place.as_mut()? {
            (_, Known::Open(neighbour)) => Some(neighbour),
            (_, Known::Invited(..)) => None,
        }
    }
}

/// Counts the packets that a finished request stands for, on both sides.
pub(crate) fn count_as_packets(request: &DirectRequest, at: &Neighbour, ledger: &mut Ledger) {
    let len = request.remote.len;
    let (data_packets, data) = (
        request.attributes.mtu.packets(len) as usize,
        len.next_multiple_of(4) as usize,
    );
    let traffic = |packets: usize, bytes: usize| {
        [packets, packets * (Bth::LEN + icrc::LEN) + bytes].map(|count| count as u64)
    };
    let (reth, aeth) = (size_of::<Reth>(), size_of::<Aeth>());
    let ([asked, asked_bytes], [answers, answer_bytes]) = match request.operation {
        DirectOperation::Write => (traffic(data_packets, reth + data), traffic(1, aeth)),
        DirectOperation::Read => (
            traffic(1, reth),
            traffic(data_packets, data_packets.min(2) * aeth + data),
        ),
        DirectOperation::Atomic(_) => (
            traffic(1, size_of::<AtomicEth>()),
            traffic(1, aeth + size_of::<AtomicAckEth>()),
        ),
    };
    let served: Served = [asked, asked_bytes, answers, answer_bytes];
    at.count(served);
    for (counter, (theirs, ours)) in SERVED_COUNTERS.into_iter().zip(served.into_iter().zip([
        answers,
        answer_bytes,
        asked,
        asked_bytes,
    ])) {
        ledger.add(counter, ours);
        ledger.add_for_neighbour(counter, theirs);
    }
    ledger.add(Counter::LocalSent, asked);
    ledger.add_for_neighbour(Counter::LocalSent, answers);
    Milestone::SentPacket.reach();
}
