//! XRC requests for an SRQ of another process.
//!
//! Only that process can reach the SRQ's memory, so the target QP is lent to it: it gets the packet
//! with the QP's place in the PSN sequence, answers the peer itself from a stand-in QP, and gives
//! the place back. Requests for other processes wait until then.

use std::collections::VecDeque;
use std::fs::File;

use rustc_hash::FxHashMap;
use rxe_rs_packet::{Envelope, Mtu, Packet, Psn, Qpn, RnrTimer, Service, XrcEth};
use rxe_rs_transport::{Access, AttributeMask, Attributes, Host, Path, QpEvent, QpSpec, State};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Ingress;
use crate::link::{PathBytes, envelope_of};
use crate::sharing::Slot;
use crate::system::Private;

/// Of one QP. The peer sends further ones again.
const MOST_WAITING: usize = 256;

/// A device and an inode.
pub(crate) type FileId = [u64; 2];

/// Other releases may share a domain with us, so these never change meaning.
mod step {
    pub const LEND: u8 = 1;
    /// A further packet, or none, for the borrower.
    pub const CONTINUE: u8 = 2;
    pub const GIVE_BACK: u8 = 3;
    pub const GIVE_BACK_FAILED: u8 = 4;
    /// The QP is gone, or was reset.
    pub const FORGET: u8 = 5;
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Note {
    step: u8,
    qpn: U32,
    /// Counts the lender's notes, and says which one is answered.
    serial: U32,
    psn: U32,
    msn: U32,
    file: [U64; 2],
    path: PathBytes,
    dest_qp: U32,
    access: U32,
    mtu: u8,
    rnr_timer: u8,
    reads: u8,
}

struct Loan {
    borrower: Slot,
    serial: u32,
    waiting: VecDeque<(Envelope, Box<[u8]>)>,
}

#[derive(Default)]
pub(crate) struct Xrc {
    /// By domain, each with the file that holds its mark.
    files: FxHashMap<u32, (FileId, Option<Private<File>>)>,
    loans: FxHashMap<Qpn, Loan>,
    /// Who has a stand-in for each of our QPs.
    borrowers: FxHashMap<Qpn, Vec<Slot>>,
    serial: u32,
}

impl Xrc {
    pub fn share(&mut self, domain: u32, id: FileId, mark: Option<Private<File>>) {
        self.files.insert(domain, (id, mark));
    }

    pub fn unshare(&mut self, domain: u32) {
        self.files.remove(&domain);
    }
}

fn note(step: u8, qpn: Qpn, serial: u32) -> Note {
    Note {
        step,
        qpn: qpn.get().into(),
        serial: serial.into(),
        ..FromZeros::new_zeroed()
    }
}

impl Ingress<'_> {
    /// Returns whether the packet is another process's to carry out, now or later.
    #[cold]
    pub(super) fn lend(&mut self, packet: &Packet, envelope: &Envelope, bytes: &[u8]) -> bool {
        let (qpn, own) = (packet.bth.dest_qp(), self.member.slot());
        let Some((eth, entry)) = packet.get::<XrcEth>().zip(self.qps.entries.get(&qpn)) else {
            return false;
        };
        let (attributes, wanted) = (entry.qp.attributes(), Slot::of(Qpn::new(eth.srq.get())));
        let file = (entry.qp.spec().xrc_domain).and_then(|domain| self.xrc.files.get(&domain));
        let is_receiving = matches!(attributes.state, State::ReadyToReceive | State::ReadyToSend);
        let is_from_peer = is_receiving && envelope.source == attributes.path.destination;
        let Some((file, _)) = file.filter(|_| is_from_peer) else {
            return false;
        };
        self.xrc.serial = self.xrc.serial.wrapping_add(1);
        let serial = self.xrc.serial;
        if let Some(loan) = self.xrc.loans.get_mut(&qpn) {
            let is_next = loan.borrower == wanted && loan.waiting.is_empty();
            if !is_next && loan.waiting.len() < MOST_WAITING {
                loan.waiting.push_back((*envelope, bytes.into()));
            }
            // Asking with no packet makes up for an answer that was lost.
            let (serial, bytes) = if is_next {
                (serial, bytes)
            } else {
                (loan.serial, &[][..])
            };
            let further = note(step::CONTINUE, qpn, serial);
            if self
                .member
                .tell_of_xrc(loan.borrower, further.as_bytes(), bytes)
                == Some(true)
            {
                loan.serial = serial;
            }
            return true;
        }
        if wanted == own {
            return false;
        }
        let (psn, msn) = entry.qp.responder_place();
        let lending = Note {
            psn: psn.get().into(),
            msn: msn.into(),
            file: file.map(Into::into),
            path: attributes.path.into(),
            dest_qp: attributes.dest_qp.get().into(),
            access: attributes.access.bits().into(),
            mtu: attributes.mtu as u8,
            rnr_timer: attributes.rnr_timer.code(),
            reads: attributes.max_dest_rd_atomic,
            ..note(step::LEND, qpn, serial)
        };
        let told = self.member.tell_of_xrc(wanted, lending.as_bytes(), bytes);
        if told == Some(true) {
            let loan = Loan {
                borrower: wanted,
                serial,
                waiting: VecDeque::new(),
            };
            self.xrc.loans.insert(qpn, loan);
            let borrowers = self.xrc.borrowers.entry(qpn).or_default();
            borrowers.extend((!borrowers.contains(&wanted)).then_some(wanted));
        }
        told.is_some()
    }

    pub(super) fn handle_xrc_note(&mut self, from: Slot, message: &[u8]) {
        let Ok((heard, bytes)) = Note::read_from_prefix(message) else {
            return;
        };
        let (qpn, serial) = (Qpn::new(heard.qpn.get()), heard.serial.get());
        let place = (Psn::new(heard.psn.get()), heard.msn.get());
        let loan = self
            .xrc
            .loans
            .get(&qpn)
            .filter(|loan| loan.borrower == from);
        let is_latest = loan.map(|loan| loan.serial == serial);
        match heard.step {
            step::GIVE_BACK | step::GIVE_BACK_FAILED if is_latest.is_some() => {
                // Each is taken, as the borrower may end before its last.
                self.qps.with(qpn, self.resources, |qp, resources| {
                    qp.resume_responder(place);
                    if heard.step == step::GIVE_BACK_FAILED {
                        resources.raise(QpEvent::Fatal);
                    }
                });
                if is_latest == Some(true) {
                    self.end_loan(qpn);
                }
            }
            _ if Slot::of(qpn) != from => {}
            step::LEND => {
                self.make_stand_in(qpn, heard);
                (self.qps).with(qpn, self.resources, |qp, _| qp.resume_responder(place));
                self.carry_out(qpn, serial, bytes);
            }
            step::CONTINUE => self.carry_out(qpn, serial, bytes),
            step::FORGET => self.qps.remove(qpn, self.resources),
            _ => {}
        }
    }

    fn end_loan(&mut self, qpn: Qpn) {
        let loan = self.xrc.loans.remove(&qpn);
        for (envelope, bytes) in loan.into_iter().flat_map(|loan| loan.waiting) {
            self.handle_sound_packet(envelope, &bytes);
        }
    }

    fn make_stand_in(&mut self, qpn: Qpn, terms: Note) -> Option<()> {
        if self.qps.entries.contains_key(&qpn) {
            return None;
        }
        let mut files = self.xrc.files.iter();
        let domain = files.find(|(_, (id, _))| *id == terms.file.map(U64::get));
        let mut attributes = Attributes::default();
        attributes.mtu = Mtu::from_code(terms.mtu.into())?;
        attributes.rnr_timer = RnrTimer::new(terms.rnr_timer)?;
        attributes.access = Access::from_bits_truncate(terms.access.get());
        attributes.dest_qp = Qpn::new(terms.dest_qp.get());
        (attributes.path, attributes.max_dest_rd_atomic) = (terms.path.into(), terms.reads);
        // With no such domain here, no SRQ matches, and the request is refused.
        let domain = domain.map_or(u32::MAX, |(&domain, _)| domain);
        let spec = QpSpec::xrc_target(domain, attributes.mtu);
        self.qps.insert(QpSpec { qpn, ..spec }, Vec::new());
        for state in [State::Init, State::ReadyToReceive] {
            attributes.state = state;
            let mask = AttributeMask::to_reach(Service::Xrc, state)?;
            (self.qps.modify(qpn, &attributes, mask, self.resources)).ok()?;
        }
        Some(())
    }

    fn carry_out(&mut self, qpn: Qpn, serial: u32, bytes: &[u8]) {
        let Some(path) = self.qps.entries.get(&qpn).map(|it| it.qp.attributes().path) else {
            return;
        };
        if let Ok(packet) = Packet::parse(bytes) {
            let inward = Path {
                source: path.destination,
                destination: path.source,
                ..path
            };
            (self.qps).deliver(qpn, &packet, &envelope_of(&inward, 0, 0), self.resources);
        }
        let qp = &self.qps.entries[&qpn].qp;
        let (psn, msn) = qp.responder_place();
        let step = match qp.attributes().state {
            State::Error => step::GIVE_BACK_FAILED,
            _ => step::GIVE_BACK,
        };
        let answer = Note {
            psn: psn.get().into(),
            msn: msn.into(),
            ..note(step, qpn, serial)
        };
        self.member
            .tell_of_xrc(Slot::of(qpn), answer.as_bytes(), &[]);
    }

    /// One of our targets is reset or destroyed.
    pub(super) fn recall(&mut self, qpn: Qpn) {
        self.xrc.loans.remove(&qpn);
        for borrower in self.xrc.borrowers.remove(&qpn).unwrap_or_default() {
            (self.member).tell_of_xrc(borrower, note(step::FORGET, qpn, 0).as_bytes(), &[]);
        }
    }

    /// A process has ended, with its targets and its SRQs.
    pub(super) fn settle_loans_with(&mut self, slot: Slot) {
        if self.xrc.files.is_empty() && self.xrc.loans.is_empty() {
            return;
        }
        let stand_ins = self
            .qps
            .entries
            .keys()
            .filter(|&&qpn| Slot::of(qpn) == slot);
        for qpn in stand_ins.copied().collect::<Vec<_>>() {
            self.qps.remove(qpn, self.resources);
        }
        let lent = self
            .xrc
            .loans
            .iter()
            .filter(|(_, loan)| loan.borrower == slot);
        for qpn in lent.map(|(&qpn, _)| qpn).collect::<Vec<_>>() {
            self.end_loan(qpn);
        }
    }
}
