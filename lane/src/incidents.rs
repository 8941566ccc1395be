//! Puts a QP's incidents into words.

use std::mem::discriminant;

use rxe_rs_memory::{Regions, UNMAPPED, access_fault, local_fault, missing_qp_flag};
use rxe_rs_os::log::{Kind, Weight};
use rxe_rs_packet::{Operation, Service};
use rxe_rs_transport::{
    Access, Action, Domain, Flaw, Incident, Mismatch, QueuePair, Refusal, Remote, Sge, State,
    Status, limits,
};

use crate::quirks;
use crate::silence::{Silence, peer_of};

/// An incident, and what is needed to explain it.
pub struct Description<'a> {
    incident: &'a Incident,
    qp: &'a QueuePair,
    /// What put the QP into the error state, unless the program did.
    cause: Option<&'a str>,
}

pub fn describe<'a>(
    incident: &'a Incident,
    qp: &'a QueuePair,
    cause: Option<&'a str>,
) -> Description<'a> {
    Description {
        incident,
        qp,
        cause,
    }
}

impl Description<'_> {
    pub fn weight(&self) -> Weight {
        let is_routine = match *self.incident {
            Incident::Flushed(_) => self.cause.is_none(),
            // RC sends again, and only a QP that was ready reaches the error state.
            Incident::Dropped {
                service,
                cause: Mismatch::State(state),
                ..
            } => service.is_reliable() || matches!(state, State::Reset | State::Error),
            _ => false,
        };
        if is_routine {
            Weight::Routine
        } else {
            Weight::Mistake
        }
    }

    pub fn kind(&self) -> Kind {
        match self.incident {
            Incident::SendFailed { status, .. } => Kind::new("send", *status as u8),
            Incident::ReceiveFailed { status, .. } => Kind::new("receive", *status as u8),
            Incident::Refused {
                refusal: Refusal::InvalidRequest(flaw),
                ..
            } => Kind::new("flaw", discriminant(flaw)),
            Incident::Refused {
                refusal, operation, ..
            } => Kind::new("refusal", (discriminant(refusal), *operation as u8)),
            Incident::Dropped { cause, .. } => Kind::new("drop", discriminant(cause)),
            Incident::Stalled { lacks_receive, .. } => Kind::new("stall", lacks_receive),
            Incident::Flushed(_) => Kind::new("flush", ()),
        }
    }

    /// A few words for later flushes to point to, if this is a failure.
    pub fn as_cause(&self) -> Option<String> {
        match self.incident {
            Incident::SendFailed { id, status, .. }
            | Incident::ReceiveFailed { id, status, .. } => {
                Some(format!("wr_id {id} failed with {status}"))
            }
            Incident::Refused { operation, .. } if self.qp.spec().service.is_reliable() => {
                Some(format!("it refused the peer's {operation}"))
            }
            _ => None,
        }
    }

    /// For a silent peer, [`Self::silence`] gives its end.
    pub fn text(&self, regions: &Regions) -> String {
        let spec = self.qp.spec();
        let text = match *self.incident {
            Incident::SendFailed {
                id,
                action,
                len,
                ref sges,
                status,
                ..
            } => {
                let why = match status {
                    Status::LocalProtection => {
                        let is_filled =
                            matches!(action, Action::Read { .. } | Action::Atomic { .. });
                        let access = if is_filled {
                            Access::LOCAL_WRITE
                        } else {
                            Access::empty()
                        };
                        self.own_buffers(regions, spec.domain(), sges, access)
                    }
                    Status::RetryExceeded => String::new(),
                    _ => self.send_failure(action, status),
                };
                let advice = match (action, status) {
                    (Action::Read { from }, Status::RemoteAccess) => quirks::advice_for_read(from),
                    _ => "",
                };
                format!(
                    "{} of {len} bytes (wr_id {id}) fails with {status}: {why}{advice}",
                    name(action)
                )
            }
            Incident::ReceiveFailed {
                id,
                domain,
                ref sges,
                status,
                needed,
            } => {
                let room: u64 = sges.iter().map(|sge| u64::from(sge.len)).sum();
                let why = match status {
                    Status::LocalLength if spec.service == Service::Ud => format!(
                        "it has {room} bytes, and the datagram needs {needed}: leave 40 for the GRH"
                    ),
                    Status::LocalLength => format!(
                        "it has {room} bytes, and the message needs at least {needed}: post a larger buffer"
                    ),
                    Status::LocalProtection => {
                        self.own_buffers(regions, domain, sges, Access::LOCAL_WRITE)
                    }
                    Status::WindowBind => {
                        "the SEND names a key that is no type 2 window of this QP".into()
                    }
                    _ => "its WRITE with immediate data was refused".into(),
                };
                format!("receive (wr_id {id}) fails with {status}: {why}")
            }
            Incident::Refused {
                operation,
                domain,
                remote,
                refusal,
            } => {
                let what = match remote {
                    Some(Sge { address, len, .. }) => {
                        format!("{operation} of {len} bytes at {address:#x}")
                    }
                    None => operation.to_string(),
                };
                let fate = if spec.service.is_reliable() {
                    "refuses"
                } else {
                    "drops"
                };
                let why = match refusal {
                    Refusal::NoReceive => {
                        "finds no receive request: post one before the peer sends".into()
                    }
                    Refusal::InvalidRequest(flaw) => self.flaw(flaw),
                    _ => self.no_access(regions, domain, operation, remote),
                };
                let advice = match (operation, remote) {
                    (Operation::ReadRequest, Some(Sge { address, key, .. })) => {
                        quirks::advice_for_read(Remote { address, key })
                    }
                    _ => "",
                };
                format!("{fate} the peer's request: {what} {why}{advice}")
            }
            Incident::Dropped {
                service,
                operation,
                cause,
            } => {
                format!(
                    "drops a packet ({service} {operation}): {}",
                    self.mismatch(cause)
                )
            }
            Incident::Stalled {
                id,
                action,
                lacks_receive,
                ..
            } => {
                let why = lacks_receive.then(|| {
                    let peer = peer_of(self.qp.attributes());
                    format!("{peer} has no receive request, and rnr_retry is 7: post one there")
                });
                format!(
                    "{} (wr_id {id}) has waited for seconds, and will never time out: {}",
                    name(action),
                    why.unwrap_or_default()
                )
            }
            Incident::Flushed(count) => format!(
                "flushes {count} work requests with IBV_WC_WR_FLUSH_ERR, because {}",
                self.cause.unwrap_or("the program moved it to ERR")
            ),
        };
        format!("QP {}: {text}", spec.qpn)
    }

    fn own_buffers(
        &self,
        regions: &Regions,
        domain: Domain,
        sges: &[Sge],
        access: Access,
    ) -> String {
        local_fault(regions, domain, sges, access)
            .unwrap_or_else(|| format!("its buffer {UNMAPPED}"))
    }

    /// Whether the table allowed the access that failed, so that its pages must have gone.
    pub fn meets_unmapped_memory(&self, regions: &Regions) -> bool {
        self.text(regions).contains(UNMAPPED)
    }

    pub fn silence(&self) -> Option<Silence> {
        match *self.incident {
            Incident::SendFailed {
                status: Status::RetryExceeded,
                answers,
                ..
            }
            | Incident::Stalled {
                lacks_receive: false,
                answers,
                ..
            } => Some(Silence {
                attributes: *self.qp.attributes(),
                answers,
            }),
            _ => None,
        }
    }

    fn send_failure(&self, action: Action, status: Status) -> String {
        let (attributes, peer) = (self.qp.attributes(), peer_of(self.qp.attributes()));
        match (status, action) {
            (Status::LocalLength, Action::Atomic { .. }) => {
                "an atomic's buffer must have 8 bytes".into()
            }
            (Status::LocalLength, Action::Datagram { .. }) => format!(
                "a datagram holds at most the MTU of {} bytes: split the message, or use RC",
                attributes.mtu
            ),
            (Status::LocalLength, _) => {
                format!("a message holds at most {} bytes", limits::MESSAGE_BYTES)
            }
            (Status::WindowBind, Action::LocalInvalidate(key)) => {
                format!("key {:#x} is no type 2 window of this QP", key.0)
            }
            (Status::WindowBind, _) => {
                "the range must lie in an MR of this PD that has IBV_ACCESS_MW_BIND, and local \
                 write for remote write; a type 2 window must be invalidated first"
                    .into()
            }
            (Status::RnrRetryExceeded, _) => format!(
                "{peer} has no receive request, and rnr_retry is {}: post receives first, or set rnr_retry to 7",
                attributes.rnr_retries
            ),
            (
                Status::RemoteAccess,
                Action::Write { to: remote, .. }
                | Action::AtomicWrite { to: remote, .. }
                | Action::Read { from: remote }
                | Action::Flush { from: remote, .. }
                | Action::Atomic { target: remote, .. },
            ) => format!(
                "{peer} refused rkey {:#x} at {:#x}: check the key, the range, and the access flags of its MR and its QP",
                remote.key.0, remote.address
            ),
            (Status::RemoteInvalidRequest, _) => format!(
                "{peer} found it invalid: {}",
                match action {
                    Action::Atomic { .. } =>
                        "the address must be a multiple of 8, and its max_dest_rd_atomic above 0",
                    Action::Read { .. } =>
                        "its max_dest_rd_atomic must be at least our max_rd_atomic, and above 0",
                    Action::Write { .. } => "both path MTUs must be the same",
                    _ => "its receive buffer is too short, or the path MTUs differ",
                }
            ),
            (Status::BadResponse, _) => format!(
                "the answer of {peer} does not fit: its path MTU must be {} too",
                attributes.mtu
            ),
            _ => format!(
                "{peer} could not carry it out: check the lkey and access flags of its receive buffer"
            ),
        }
    }

    fn flaw(&self, flaw: Flaw) -> String {
        match flaw {
            Flaw::PayloadLen(len) => format!(
                "has a packet of {len} bytes, and path_mtu is {}: give both QPs the same",
                self.qp.attributes().mtu
            ),
            Flaw::Framing => {
                "has a packet that does not fit its message: give both QPs the same path_mtu".into()
            }
            Flaw::Misaligned => {
                "is not an aligned word: the address must be a multiple of 8".into()
            }
            Flaw::NoReadDepth => {
                "needs max_dest_rd_atomic above 0: set it on the way to RTR".into()
            }
            Flaw::TooManyReads => format!(
                "is one more than the {} that may be in flight",
                limits::READS
            ),
            Flaw::NoSuchSrq(number) => format!(
                "names SRQ {number:#x}, which the XRC domain lacks: take remote_srqn from ibv_get_srq_num"
            ),
        }
    }

    fn no_access(
        &self,
        regions: &Regions,
        domain: Domain,
        operation: Operation,
        remote: Option<Sge>,
    ) -> String {
        let access = match operation {
            Operation::ReadRequest => Access::REMOTE_READ,
            Operation::CompareSwap | Operation::FetchAdd => Access::REMOTE_ATOMIC,
            Operation::Flush => Access::REMOTE_FLUSH,
            _ => Access::REMOTE_WRITE,
        };
        if !self.qp.attributes().access.contains(access) {
            return missing_qp_flag(access);
        }
        match remote.map(|range| access_fault(regions, domain, range, access)) {
            Some(Some(fault)) => fault,
            Some(None) if operation == Operation::Flush => {
                "asks for a placement other than global visibility".into()
            }
            Some(None) => UNMAPPED.into(),
            None => "lost its MR halfway: it was deregistered or unmapped".into(),
        }
    }

    fn mismatch(&self, cause: Mismatch) -> String {
        let attributes = self.qp.attributes();
        match cause {
            Mismatch::State(state) => {
                format!("the QP is in {state}: bring it to RTR before the peer sends")
            }
            Mismatch::Service => format!(
                "the QP is {}: both ends need one type",
                self.qp.spec().service
            ),
            Mismatch::Partition => "its P_Key is not the default one".into(),
            Mismatch::Source(source) => format!(
                "it comes from {}, and the QP is connected to {}: our dgid must be the GID at the peer's sgid_index",
                source.ip(),
                attributes.path.destination.ip()
            ),
            Mismatch::Qkey(qkey) => format!(
                "its Q_Key is {qkey:#x}, and the QP's is {:#x}: set remote_qkey to that",
                attributes.qkey
            ),
            Mismatch::Psn { expected, found } => format!(
                "its PSN is {found:?}, not {expected:?}, so its message is lost: UC sends nothing again"
            ),
        }
    }
}

fn name(action: Action) -> String {
    match (action.operation(), action) {
        (Some(operation), _) => operation.to_string(),
        (None, Action::Bind(_)) => "BIND_MW".into(),
        (None, _) => "LOCAL_INV".into(),
    }
}
