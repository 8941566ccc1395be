//! The BPF program that picks a socket for each packet, and the probes that find a socket's index.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsRawFd;

use libc::{BPF_A, BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET};
use rustix::net::SendFlags;
use rxe_rs_packet::{Bth, Deth, Headers, Opcode, Operation, Packet, Position, Psn, Service};
use socket2::Socket;

use super::Slot;
use crate::system;

/// The three bytes of the destination QP follow a reserved one.
const SLOT_OFFSET: u32 = Bth::DEST_QP_OFFSET as u32 + 1;
const PROBED_INDEX_OFFSET: u32 = SLOT_OFFSET + 2;

fn instruction(code: u32, k: u32) -> libc::sock_filter {
    libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

/// Skips `skip` instructions unless the accumulator is `value`.
fn unless_equal(value: u32, skip: u8) -> libc::sock_filter {
    libc::sock_filter {
        jf: skip,
        ..instruction(BPF_JMP | BPF_JEQ | BPF_K, value)
    }
}

/// Sets the whole group's program. Packets of other slots go to `fallback`, or else anywhere.
pub(super) fn steer(
    socket: &Socket,
    indices: impl Iterator<Item = (Slot, u8)>,
    fallback: Option<u8>,
) -> io::Result<()> {
    let load_byte = |offset| instruction(BPF_LD | BPF_B | BPF_ABS, offset);
    let choose = |index| instruction(BPF_RET | BPF_K, index);
    let mut program = vec![load_byte(SLOT_OFFSET)];
    for (slot, index) in indices {
        program.extend([unless_equal(slot.0.into(), 1), choose(index.into())]);
    }
    program.extend([
        unless_equal(Slot::PROBE.0.into(), 2),
        load_byte(PROBED_INDEX_OFFSET),
        instruction(BPF_RET | BPF_A, 0),
        choose(fallback.map_or(u32::MAX, u32::from)),
    ]);
    system::attach_steering(socket.as_raw_fd(), &program)
}

/// A search for our own index. A probe for an index that no socket has goes anywhere, but such
/// indices are the highest, so the first probe of a rising series to come back is the true one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Search {
    pub nonce: u32,
}

impl Search {
    /// A probe is a datagram to a QP that never exists, so that captures still decode.
    pub fn send_probe(self, socket: &Socket, udp_port: u16, index: u8) -> io::Result<()> {
        let opcode =
            Opcode::new(Service::Ud, Operation::Send, Position::Only).expect("UD has SEND");
        let headers =
            Headers::new(opcode, Slot::PROBE.qpn(index.into()), Psn::default(), 0).with(Deth {
                qkey: self.nonce.into(),
                source_qp: 0.into(),
            });
        let mut probe = vec![0; headers.packet_len()];
        headers.emit(&mut probe);
        rustix::net::sendto(
            socket,
            &probe,
            SendFlags::empty(),
            &SocketAddrV4::new(Ipv4Addr::LOCALHOST, udp_port),
        )?;
        Ok(())
    }

    /// The index that a packet probes for, if it is one of this search's.
    pub fn found(self, packet: &Packet) -> Option<u8> {
        let qpn = packet.bth.dest_qp();
        (Slot::of(qpn) == Slot::PROBE && packet.get::<Deth>()?.qkey.get() == self.nonce)
            .then_some(qpn.get() as u8)
    }
}
