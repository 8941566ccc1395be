//! What a queue pair needs from the device around it.

use std::ops::Range;
use std::time::Instant;

use rxe_rs_packet::{Headers, Psn, Qpn, Service};

use crate::{
    Attributes, Completion, Declined, DirectRequest, Fault, Incident, Memory, Path, ReceiveQueue,
    Source, Window,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CqId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SrqId(pub usize);

/// What an XRC request reaches through the SRQ that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct XrcQueue {
    pub srq: SrqId,
    pub pd: u32,
    pub cq: CqId,
}

/// Which [`Window`] a connection shares. The host chooses one for each receiving socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpEvent {
    InvalidRequest,
    AccessViolation,
    Fatal,
    /// The first packet came while the QP was in RTR.
    Established,
    /// A QP in error will take no more from its SRQ.
    LastWqeReached,
    /// A QP in SQD has finished the requests that it had begun.
    Drained,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Counter {
    Sent,
    Received,
    Malformed,
    IcrcError,
    UnknownQp,
    /// From the wrong address, service, partition or Q_Key, or to a QP that is not receiving.
    Foreign,
    Retransmit,
    DuplicateRequest,
    OutOfSequenceRequest,
    RnrReceived,
    RnrSent,
    /// A UC or UD message had no receive request or no access.
    Undeliverable,
    MalformedMad,
    /// A MAD that no connection or agent takes.
    UnexpectedMad,
    /// A connection request that a full backlog left unanswered.
    BacklogDrop,
    /// From the BTH to the ICRC.
    SentBytes,
    ReceivedBytes,
    /// An ACK was late, so the last packet went again before the timeout.
    TailProbe,
    CnpSent,
    CnpReceived,
    /// Of those sent, the packets that took the same-host link.
    LocalSent,
    /// Those that found it full.
    LocalOverflow,
    InjectedDrop,
    /// Of those sent, the packets that the kernel refused.
    SendError,
}

impl Counter {
    /// Those that count an arriving packet that is not taken.
    pub const DROPS: [Self; 11] = [
        Self::Malformed,
        Self::IcrcError,
        Self::UnknownQp,
        Self::Foreign,
        Self::DuplicateRequest,
        Self::OutOfSequenceRequest,
        Self::RnrSent,
        Self::Undeliverable,
        Self::MalformedMad,
        Self::UnexpectedMad,
        Self::BacklogDrop,
    ];

    /// Each counter's name, in the order of the discriminants. The kernel's rxe shares most.
    pub const NAMES: [&str; 24] = [
        "sent_pkts",
        "rcvd_pkts",
        "malformed_pkts",
        "icrc_errors",
        "unknown_qp_pkts",
        "foreign_pkts",
        "retransmit_events",
        "duplicate_request",
        "out_of_seq_request",
        "rcvd_rnr_err",
        "send_rnr_err",
        "undeliverable_msgs",
        "malformed_mads",
        "unexpected_mads",
        "cm_backlog_drops",
        "sent_bytes",
        "rcvd_bytes",
        "tail_probes",
        "np_cnp_sent",
        "rp_cnp_handled",
        "local_link_pkts",
        "local_link_drops",
        "injected_drops",
        "send_err",
    ];
}

pub trait Host {
    type Memory: Memory;

    fn now(&self) -> Instant;
    fn memory(&self) -> &Self::Memory;
    fn memory_mut(&mut self) -> &mut Self::Memory;

    /// How many more packets [`Self::send`] surely takes.
    fn room(&self) -> usize;
    /// Queues a packet whose payload `fill` writes. Nothing is sent if that fails.
    fn send(
        &mut self,
        path: &Path,
        headers: &Headers,
        fill: impl FnOnce(&Self::Memory, &mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault>;
    /// How many packets with these headers [`Self::send_run`] now takes. It may be none.
    fn room_for_run(&mut self, path: &Path, headers: &Headers) -> usize;
    /// Queues `count` packets from the middle of an RC message, of which `headers` are the first's.
    /// None is sent if it fails.
    fn send_run(
        &mut self,
        path: &Path,
        headers: &Headers,
        count: u8,
        source: Source,
    ) -> Result<(), Fault>;
    fn window(&mut self, route: Route) -> &mut Window;
    /// As [`crate::Pacer::spend`], for a UC or UD packet of the running QP.
    fn pace(&mut self, path: &Path, dest_qp: Qpn, psn: Psn, cost: u64) -> Result<bool, Instant>;
    /// If not, every request is acknowledged as soon as a NIC would do it.
    fn allows_late_acks(&self) -> bool {
        false
    }
    /// On a link that loses nothing, how many more requests the peer has room for.
    fn room_at(&mut self, _dest_qp: Qpn) -> usize {
        usize::MAX
    }
    /// On a link that loses nothing, the stretch of it that a living peer has yet to read.
    fn unread(&mut self, _path: &Path, _dest_qp: Qpn) -> Option<Range<u64>> {
        None
    }
    /// The PSN that the running QP's peer expects next, if that is on this host and shows it.
    fn peer_progress(&mut self, _attributes: &Attributes) -> Option<Psn> {
        None
    }
    /// Returns what an atomic has found.
    fn carry_out(&mut self, _request: &DirectRequest) -> Result<u64, Declined> {
        Err(Declined::Refused)
    }

    /// Returns the completion's ticket. Tickets rise by one on each CQ.
    fn complete(&mut self, cq: CqId, completion: &Completion) -> u64;
    /// The program has polled every ticket below this one.
    fn polled(&self, cq: CqId) -> u64;
    fn shared_queue(&mut self, srq: SrqId) -> &mut ReceiveQueue;
    /// The SRQ that has this number in an XRC domain.
    fn xrc_queue(&self, xrc_domain: u32, number: u32) -> Option<XrcQueue>;

    /// An event of the QP that is running.
    fn raise(&mut self, event: QpEvent);
    /// Likewise.
    fn report(&mut self, incident: Incident);
    fn count(&mut self, counter: Counter);
}

/// Queues a packet that has no payload.
pub(crate) fn send_bare(host: &mut impl Host, path: &Path, headers: &Headers) {
    // Only filling a payload can fail.
    let _ = host.send(path, headers, |_, _| Ok(()));
}

/// Sends as many packets with these middle headers as `source` fills and the link takes as one run.
/// Returns how many, which is 0 where a run is no gain, or has failed.
#[inline]
pub(crate) fn try_run(
    host: &mut impl Host,
    attributes: &Attributes,
    headers: &Headers,
    mut source: Source,
) -> u8 {
    let mtu = attributes.mtu.bytes() as u32;
    if source.range.len < 2 * mtu || headers.opcode().service != Service::Rc {
        return 0;
    }
    let room = host.room_for_run(&attributes.path, headers);
    let count = (room.min((source.range.len / mtu) as usize)).min(u8::MAX.into()) as u8;
    source.range.len = u32::from(count) * mtu;
    match count > 1 && (host.send_run(&attributes.path, headers, count, source)).is_ok() {
        true => count,
        false => 0,
    }
}
