//! Turns a send request into packets.

use rxe_rs_packet::{AtomicEth, Deth, Feth, Headers, Ieth, ImmDt, Opcode, Position, Reth, XrcEth};

use crate::host::try_run;
use crate::send_queue::{SendQueue, Sequence, Wqe, psn};
use crate::{Access, Action, Atomic, Attributes, Host, QpSpec, Remote, SendFlags, Source, Status};

/// A Q_Key with this bit stands for the QP's own.
const OWN_QKEY: u32 = 1 << 31;

/// One packet of a request. A READ's packet asks for all of `sequence..end`.
pub(crate) struct Outbound<'a> {
    pub wqe: &'a Wqe,
    pub sequence: Sequence,
    pub end: Sequence,
    pub ack_request: bool,
    pub hint: u8,
}

impl Outbound<'_> {
    pub fn send(
        &self,
        spec: &QpSpec,
        attributes: &Attributes,
        queue: &SendQueue,
        host: &mut impl Host,
    ) -> Result<(), Status> {
        let Self {
            wqe, sequence, end, ..
        } = *self;
        if sequence == wqe.first {
            queue.validate(wqe, attributes.mtu, host.memory())?;
        }
        let offset = wqe.offset(sequence, attributes.mtu);
        let len = wqe.bytes(sequence, end, attributes.mtu);
        let (position, payload_len) = match wqe.action {
            Action::AtomicWrite { value, .. } => (Position::Only, value.len()),
            action if action.fetches() => (Position::Only, 0),
            _ => (
                Position::new(sequence == wqe.first, end == wqe.end),
                len as usize,
            ),
        };
        let (path, dest_qp) = match &wqe.action {
            Action::Datagram { to, .. } => (&to.path, to.qpn),
            Action::Bind(_) | Action::LocalInvalidate(_) => return Err(Status::LocalOperation),
            _ => (&attributes.path, attributes.dest_qp),
        };
        let (immediate, may_solicit) = match wqe.action {
            Action::Send { immediate } | Action::Datagram { immediate, .. } => (immediate, true),
            Action::Write { immediate, .. } => (immediate, immediate.is_some()),
            _ => (None, matches!(wqe.action, Action::SendInvalidate(_))),
        };
        let plain = (wqe.action.operation())
            .and_then(|operation| Opcode::new(spec.service, operation, position))
            .expect("posting checked the action against the service");
        let opcode = match wqe.action {
            Action::SendInvalidate(_) => plain.with_invalidate(),
            _ => immediate.and_then(|_| plain.with_immediate()),
        };
        let mut headers =
            Headers::new(opcode.unwrap_or(plain), dest_qp, psn(sequence), payload_len)
                .solicited(
                    may_solicit && position.ends() && wqe.flags.contains(SendFlags::SOLICITED),
                )
                .ack_request(self.ack_request)
                .hint(self.hint);
        headers.set(XrcEth {
            srq: wqe.remote_srq.into(),
        });
        if let Some(value) = immediate {
            headers.set(ImmDt {
                value: value.into(),
            });
        }
        let reth = |remote: Remote, len: u32| Reth {
            address: remote.address.wrapping_add(offset.into()).into(),
            rkey: remote.key.0.into(),
            len: len.into(),
        };
        match &wqe.action {
            Action::Send { .. } | Action::Bind(_) | Action::LocalInvalidate(_) => {}
            Action::SendInvalidate(key) => headers.set(Ieth { rkey: key.0.into() }),
            Action::AtomicWrite { to, .. } => headers.set(reth(*to, payload_len as u32)),
            Action::Flush { from, len } => {
                let bits =
                    Feth::GLOBAL_VISIBILITY | if len.is_none() { Feth::WHOLE_REGION } else { 0 };
                headers.set(Feth { bits: bits.into() });
                headers.set(reth(*from, len.unwrap_or(0)));
            }
            Action::Datagram { to, .. } => {
                let qkey = if to.qkey & OWN_QKEY == 0 {
                    to.qkey
                } else {
                    attributes.qkey
                };
                headers.set(Deth {
                    qkey: qkey.into(),
                    source_qp: spec.qpn.get().into(),
                });
            }
            Action::Write { to, .. } => headers.set(reth(*to, wqe.len)),
            Action::Read { from } => headers.set(reth(*from, len)),
            Action::Atomic { target, atomic } => {
                let (swap_or_add, compare) = match *atomic {
                    Atomic::CompareSwap { compare, swap } => (swap, compare),
                    Atomic::FetchAdd(add) => (add, 0),
                };
                headers.set(AtomicEth {
                    address: target.address.into(),
                    rkey: target.key.0.into(),
                    swap_or_add: swap_or_add.into(),
                    compare: compare.into(),
                });
            }
        }
        host.send(path, &headers, |memory, payload| match &wqe.action {
            Action::AtomicWrite { value, .. } => {
                payload.copy_from_slice(value);
                Ok(())
            }
            _ => queue.gather(wqe, memory, offset, payload),
        })
        .map_err(|_| Status::LocalProtection)
    }
}

/// Packets from the middle of a SEND or WRITE, which differ only in their PSN and payload.
pub(crate) struct Middles<'a> {
    pub wqe: &'a Wqe,
    pub first: Sequence,
    pub count: u64,
}

impl Middles<'_> {
    /// Returns how many went. It leaves the last place, and any failure, to [`Outbound`].
    #[inline]
    pub fn send(
        &self,
        spec: &QpSpec,
        attributes: &Attributes,
        queue: &SendQueue,
        host: &mut impl Host,
    ) -> u64 {
        let Self { wqe, first, count } = *self;
        let operation = wqe.action.operation();
        let Some(opcode) = operation.and_then(|it| Opcode::new(spec.service, it, Position::Middle))
        else {
            return 0;
        };
        let (mtu, buffers) = (attributes.mtu.bytes(), queue.buffers(wqe));
        let mut headers = Headers::new(opcode, attributes.dest_qp, psn(first), mtu).with(XrcEth {
            srq: wqe.remote_srq.into(),
        });
        let mut sent = 0;
        while sent < count && host.room() > 1 {
            headers.set_psn(psn(first + sent));
            let offset = wqe.offset(first + sent, attributes.mtu);
            let mut rest = buffers.rest_of_buffer(offset).unwrap_or_default();
            let source = Source {
                domain: buffers.domain,
                range: rest.take(((count - sent) * mtu as u64) as u32),
                access: Access::empty(),
            };
            let fill = |memory: &_, payload: &mut _| queue.gather(wqe, memory, offset, payload);
            sent += match try_run(host, attributes, &headers, source) {
                0 if host.send(&attributes.path, &headers, fill).is_err() => break,
                run => u64::from(run.max(1)),
            };
        }
        sent
    }
}
