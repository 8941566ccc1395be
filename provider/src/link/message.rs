//! The addresses and control messages that go with a datagram.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddrV4, SocketAddrV6};
use std::os::fd::RawFd;
use std::{mem, ptr};

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_UDP};
use rxe_rs_packet::{Envelope, Gid};
use socket2::SockAddr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::outbox::Batch;
use super::{Datagram, Senders, hop_limit};
use crate::port::is_link_local;

/// Room for a `sockaddr_in6`, and for the control messages that the receiver asks for.
pub(super) const NAME_LEN: usize = 32;
pub(super) const CONTROL_LEN: usize = 144;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ControlHeader {
    len: usize,
    level: c_int,
    kind: c_int,
}

/// A `msghdr` with all that it points to, but for the packets.
pub(super) struct Outgoing {
    pub socket: RawFd,
    header: libc::msghdr,
    name: SockAddr,
    packets: libc::iovec,
    control: [usize; CONTROL_LEN / size_of::<usize>()],
    control_len: usize,
}

// SAFETY: the pointers are used only by the send that set them.
unsafe impl Send for Outgoing {}

pub(super) fn empty_header() -> libc::msghdr {
    // SAFETY: zeroes are a valid `msghdr`.
    unsafe { mem::zeroed() }
}

impl Outgoing {
    pub fn new(batch: &Batch, packets: &[u8], senders: &Senders) -> Self {
        let path = &batch.path;
        let is_scoped = |gid: Gid| is_link_local(gid.ip()) || gid.is_multicast();
        let scope = if is_scoped(path.source) || is_scoped(path.destination) {
            senders.scope.of(path.source)
        } else {
            0
        };
        let mut message = Self {
            socket: senders.socket_for(path.source),
            header: empty_header(),
            name: match path.destination.ip() {
                IpAddr::V4(ip) => SocketAddrV4::new(ip, senders.udp_port).into(),
                IpAddr::V6(ip) => SocketAddrV6::new(ip, senders.udp_port, 0, scope).into(),
            },
            packets: libc::iovec {
                iov_base: packets.as_ptr().cast_mut().cast(),
                iov_len: packets.len(),
            },
            control: [0; _],
            control_len: 0,
        };
        let (level, class, hops, (usual_class, usual_hop_limit)) = match path.source.ip() {
            IpAddr::V4(ip) => {
                if scope != 0 || path.source != senders.ipv4_source {
                    message.add(
                        IPPROTO_IP,
                        libc::IP_PKTINFO,
                        &[scope.to_ne_bytes(), ip.octets(), [0; 4]],
                    );
                }
                (
                    IPPROTO_IP,
                    libc::IP_TOS,
                    libc::IP_TTL,
                    (senders.ipv4_class, senders.ipv4_hop_limit),
                )
            }
            IpAddr::V6(ip) => {
                let [a, b, c, d]: [u32; 4] = zerocopy::transmute!(ip.octets());
                message.add(IPPROTO_IPV6, libc::IPV6_PKTINFO, &[a, b, c, d, scope]);
                (IPPROTO_IPV6, libc::IPV6_TCLASS, libc::IPV6_HOPLIMIT, (0, 0))
            }
        };
        if path.traffic_class != usual_class {
            message.add(level, class, &c_int::from(path.traffic_class));
        }
        // A socket's own hop limit is not the one for multicast.
        if scope != 0 || hop_limit(path) != usual_hop_limit {
            message.add(level, hops, &c_int::from(hop_limit(path)));
        }
        if batch.segments > 1 {
            message.add(IPPROTO_UDP, libc::UDP_SEGMENT, &(batch.segment_len as u16));
        }
        message
    }

    fn add<T: IntoBytes + Immutable>(&mut self, level: c_int, kind: c_int, value: &T) {
        let len = size_of::<ControlHeader>() + size_of::<T>();
        let free = &mut self.control.as_mut_bytes()[self.control_len..][..len];
        let (header, data) = free.split_at_mut(size_of::<ControlHeader>());
        header.copy_from_slice(ControlHeader { len, level, kind }.as_bytes());
        data.copy_from_slice(value.as_bytes());
        self.control_len += len.next_multiple_of(size_of::<usize>());
    }

    /// Valid until `self` moves or the outbox changes.
    pub fn header(&mut self) -> &libc::msghdr {
        self.header.msg_name = self.name.as_ptr().cast_mut().cast();
        self.header.msg_namelen = self.name.len();
        self.header.msg_iov = ptr::from_mut(&mut self.packets);
        self.header.msg_iovlen = 1;
        self.header.msg_control = self.control.as_mut_ptr().cast();
        self.header.msg_controllen = self.control_len as _;
        &self.header
    }
}

pub(super) fn parse<'a>(
    name: &[u8],
    mut control: &[u8],
    bytes: &'a [u8],
    udp_port: u16,
) -> Datagram<'a> {
    fn field<T: FromBytes>(bytes: &[u8], offset: usize) -> T {
        let value = bytes
            .get(offset..)
            .and_then(|rest| T::read_from_prefix(rest).ok());
        value.map_or_else(T::new_zeroed, |(value, _)| value)
    }
    let ipv4 = |bytes, offset| Gid::from(IpAddr::from(field::<[u8; 4]>(bytes, offset)));
    let mut envelope = Envelope {
        source: match c_int::from(field::<u16>(name, 0)) {
            libc::AF_INET => ipv4(name, mem::offset_of!(libc::sockaddr_in, sin_addr)),
            _ => Gid(field(name, mem::offset_of!(libc::sockaddr_in6, sin6_addr))),
        },
        source_port: u16::from_be(field(name, mem::offset_of!(libc::sockaddr_in, sin_port))),
        destination_port: udp_port,
        ..Envelope::default()
    };
    let (mut segment_len, mut errno) = (bytes.len(), 0);
    while let Ok((header, data)) = ControlHeader::read_from_prefix(control) {
        match (header.level, header.kind) {
            (IPPROTO_UDP, libc::UDP_GRO) => segment_len = field::<u32>(data, 0) as usize,
            (IPPROTO_IPV6, libc::IPV6_PKTINFO) => envelope.destination = Gid(field(data, 0)),
            (IPPROTO_IP, libc::IP_PKTINFO) => {
                envelope.destination = ipv4(data, mem::offset_of!(libc::in_pktinfo, ipi_addr))
            }
            (IPPROTO_IP, libc::IP_TOS) => envelope.traffic_class = field(data, 0),
            (IPPROTO_IPV6, libc::IPV6_TCLASS) => {
                envelope.traffic_class = field::<u32>(data, 0) as u8
            }
            (IPPROTO_IP, libc::IP_TTL) | (IPPROTO_IPV6, libc::IPV6_HOPLIMIT) => {
                envelope.hop_limit = field::<u32>(data, 0) as u8
            }
            (IPPROTO_IP, libc::IP_RECVERR) | (IPPROTO_IPV6, libc::IPV6_RECVERR) => {
                errno = field(data, 0)
            }
            _ => {}
        }
        let step = header
            .len
            .max(size_of::<ControlHeader>())
            .next_multiple_of(size_of::<usize>());
        control = control.get(step..).unwrap_or_default();
    }
    Datagram {
        envelope,
        segment_len: segment_len.max(1),
        errno,
        bytes,
    }
}
