//! Opens the UDP sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_UDP};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rxe_rs_packet::Gid;
use socket2::{Domain, InterfaceIndexOrAddress, Socket};

use crate::port_watch::KnownPorts;
use crate::system::{Private, enable_option, set_option};
use crate::{Error, Settings};

/// Makes the system call itself, as the rsockets preload library replaces libc's `socket`.
fn open(family: AddressFamily) -> io::Result<(Private<Socket>, IpAddr)> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = Socket::from(rustix::net::socket_with(
        family,
        SocketType::DGRAM,
        flags,
        None,
    )?);
    let wildcard = match family {
        AddressFamily::INET => Ipv4Addr::UNSPECIFIED.into(),
        _ => Ipv6Addr::UNSPECIFIED.into(),
    };
    Ok((Private::new(socket), wildcard))
}

/// Adds a socket for IPv4 and IPv6 to this user's group on the RoCE port.
pub(crate) fn bind_receiver(settings: &Settings) -> Result<Private<Socket>, Error> {
    let (socket, wildcard) = open(AddressFamily::INET6).or_else(|_| open(AddressFamily::INET))?;
    if wildcard.is_ipv6() {
        socket.set_only_v6(false)?;
        socket.set_recv_tclass_v6(true)?;
        enable_option(&*socket, IPPROTO_IPV6, libc::IPV6_RECVPKTINFO)?;
        // Only an IPv4 socket takes the IPv4 groups that others have joined by default.
        socket.set_multicast_all_v4(true)?;
        // RoCE peers send a zero UDP checksum, as the ICRC covers the packet.
        enable_option(&*socket, IPPROTO_UDP, libc::UDP_NO_CHECK6_RX)?;
    } else {
        enable_option(&*socket, IPPROTO_IP, libc::IP_PKTINFO)?;
    }
    socket.set_recv_tos_v4(true)?;
    // Without GRO we are only slower.
    let _ = enable_option(&*socket, IPPROTO_UDP, libc::UDP_GRO);
    socket.set_reuse_port(true)?;
    match socket.bind(&SocketAddr::new(wildcard, settings.udp_port).into()) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            Err(Error::PortHeld(settings.udp_port))
        }
        bound => Ok(bound.map(|()| socket)?),
    }
}

/// It costs time, and only a UD QP's GRH shows it.
pub(super) fn report_hop_limit(socket: &Socket) -> io::Result<()> {
    if socket.domain()? == Domain::IPV6 {
        socket.set_recv_hoplimit_v6(true)?;
    }
    enable_option(socket, IPPROTO_IP, libc::IP_RECVTTL)
}

/// Finds the interface for a link-local or multicast packet.
#[derive(Clone)]
pub(crate) struct Scope {
    pub ifindex: u32,
    /// The CM also sends for other devices.
    pub ports: KnownPorts,
}

impl Scope {
    pub(super) fn of(&self, source: Gid) -> u32 {
        let owners = self.ports.iter().filter(|port| port.gids.contains(&source));
        owners
            .map(|port| port.ifindex)
            .min_by_key(|&ifindex| ifindex != self.ifindex)
            .unwrap_or(self.ifindex)
    }
}

/// The sockets that we send from. They stay unconnected and forbid fragmenting, because the
/// kernel then numbers a batch's IPv4 packets from 0, and the ICRC covers that number.
pub(crate) struct Senders {
    ipv4: Private<Socket>,
    ipv6: Option<Private<Socket>>,
    /// The source ports for IPv4 and IPv6.
    pub ports: [u16; 2],
    pub udp_port: u16,
    pub scope: Scope,
    pub has_gso: bool,
    /// What the IPv4 socket does unless a message says otherwise, which costs each send time.
    pub ipv4_source: Gid,
    pub ipv4_hop_limit: u8,
    pub ipv4_class: u8,
    unusual_sends: u8,
}

impl Senders {
    pub fn open(
        udp_port: u16,
        send_buffer: u32,
        scope: Scope,
        usual_source: Option<Gid>,
    ) -> io::Result<Self> {
        let usual_source = usual_source.map(Gid::ip);
        let bound = |family, level, no_fragments| -> io::Result<_> {
            let (socket, wildcard) = open(family)?;
            set_option(&*socket, level, no_fragments, libc::IP_PMTUDISC_DO)?;
            socket.set_send_buffer_size(send_buffer as usize)?;
            // No packet should come to these sockets.
            socket.set_recv_buffer_size(0)?;
            let source = usual_source
                .filter(|ip| ip.is_ipv4() && wildcard.is_ipv4())
                .unwrap_or(wildcard);
            socket.bind(&SocketAddr::new(source, 0).into())?;
            let port = socket
                .local_addr()?
                .as_socket()
                .map_or(0, |address| address.port());
            Ok((socket, port))
        };
        let (ipv4, ipv4_port) = bound(AddressFamily::INET, IPPROTO_IP, libc::IP_MTU_DISCOVER)?;
        let (ipv6, ipv6_port) = bound(AddressFamily::INET6, IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER)
            .ok()
            .unzip();
        Ok(Self {
            has_gso: set_option(&*ipv4, IPPROTO_UDP, libc::UDP_SEGMENT, 0).is_ok(),
            ipv4,
            ipv6,
            ports: [ipv4_port, ipv6_port.unwrap_or(0)],
            ipv4_source: usual_source
                .filter(IpAddr::is_ipv4)
                .map(Gid::from)
                .unwrap_or_default(),
            ipv4_hop_limit: 0,
            ipv4_class: 0,
            unusual_sends: 0,
            udp_port,
            scope,
        })
    }

    /// Values that have been in use for a time become the socket's own.
    #[inline]
    pub(super) fn adopt(&mut self, hop_limit: u8, class: u8) {
        const SENDS_TO_ADOPT: u8 = 8;
        let differs = (hop_limit, class) != (self.ipv4_hop_limit, self.ipv4_class);
        self.unusual_sends = if differs { self.unusual_sends + 1 } else { 0 };
        if self.unusual_sends == SENDS_TO_ADOPT {
            self.unusual_sends = 0;
            if self.ipv4.set_ttl_v4(hop_limit.into()).is_ok() {
                self.ipv4_hop_limit = hop_limit;
            }
            if self.ipv4.set_tos_v4(class.into()).is_ok() {
                self.ipv4_class = class;
            }
        }
    }

    /// Makes the sockets keep ICMP errors. Each error also fails one later send.
    pub(super) fn keep_errors(&self) -> io::Result<()> {
        let options = [
            (IPPROTO_IP, libc::IP_RECVERR),
            (IPPROTO_IPV6, libc::IPV6_RECVERR),
        ];
        self.sockets()
            .zip(options)
            .try_for_each(|(socket, (level, name))| {
                socket.set_recv_buffer_size(1 << 16)?;
                enable_option(socket, level, name)
            })
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = &Socket> {
        [&self.ipv4]
            .into_iter()
            .chain(&self.ipv6)
            .map(|socket| &**socket)
    }

    pub fn socket_for(&self, source: Gid) -> RawFd {
        self.ipv6
            .as_ref()
            .filter(|_| !source.is_ipv4())
            .unwrap_or(&self.ipv4)
            .as_raw_fd()
    }
}

fn open_for(ip: IpAddr) -> io::Result<Private<Socket>> {
    Ok(open(if ip.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    })?
    .0)
}

/// While the result lives, the group's packets reach every socket on the RoCE port.
pub(crate) fn join_group(group: IpAddr, ifindex: u32) -> io::Result<Private<Socket>> {
    let socket = open_for(group)?;
    match group {
        IpAddr::V4(group) => {
            socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(ifindex))?
        }
        IpAddr::V6(group) => socket.join_multicast_v6(&group, ifindex)?,
    }
    Ok(socket)
}
