//! The sockets that we send from.
//!
//! They stay unconnected and forbid fragmenting, because the kernel then numbers a batch's IPv4
//! packets from 0, and the ICRC covers that number.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::ops::{Index, IndexMut};

use libc::{IPPROTO_IP, IPPROTO_IPV6};
use rxe_rs_packet::{Gid, Qpn, cnp, icrc};
use rxe_rs_transport::Path;
use socket2::Socket;

use super::Addresses;
use super::sockets::open_for;
use crate::network::routes::keep_to_interface;
use crate::system::{self, Private, Uncancellable, enable_option, set_option};

/// The connections to another host are spread over this many source ports, so that RSS and ECMP
/// can spread them too. Each port takes a socket, and its packets make batches of their own.
const FLOWS: u32 = 4;
/// RoCEv2's source ports start here.
const LOWEST_PORT: u16 = 0xc000;
/// A host with more addresses in use than this opens the later sockets anew for each send.
const MOST_KEPT: usize = 64;
/// That of RC. A packet with another class has a control message, which takes time.
pub(super) const USUAL_CLASS: u8 = cnp::ECN_CAPABLE;

/// Which of the source ports a connection uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Flow(u8);

impl Flow {
    #[inline]
    pub fn to(dest_qp: Qpn) -> Self {
        Self((dest_qp.get() % FLOWS) as u8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SenderId(usize);

/// The source address, and the interface unless the packets stay on this host.
type Origin = (Gid, Option<u32>);

pub(super) struct Sender {
    origin: Origin,
    flow: Flow,
    pub socket: Private<Socket>,
    pub port: u16,
    pub icrc: icrc::Flow,
}

impl Sender {
    /// What a link-local or multicast address needs beside it.
    pub fn scope(&self) -> u32 {
        self.origin.1.unwrap_or(0)
    }
}

pub(crate) struct Senders {
    all: Vec<Sender>,
    pub addresses: Addresses,
    pub udp_port: u16,
    send_buffer: u32,
    /// The sockets keep ICMP errors. Each error also fails one later send.
    pub keeps_errors: bool,
}

impl Senders {
    pub fn new(udp_port: u16, send_buffer: u32, addresses: Addresses) -> Self {
        Self {
            all: Vec::new(),
            addresses,
            udp_port,
            send_buffer,
            keeps_errors: false,
        }
    }

    /// Opens a socket to this host and one to others now, for a process that later has no
    /// descriptor left.
    pub fn open_first(&mut self) {
        let port = self.addresses.own();
        let first = port.gids.first().copied().zip(port.gid_netdev(0));
        if let Some((source, ifindex)) = first.map(|(gid, (_, ifindex))| (gid, ifindex)) {
            for egress in [None, Some(ifindex)] {
                let _ = self.open((source, egress), Flow::default());
            }
        }
    }

    #[inline]
    pub(super) fn find(&mut self, path: &Path, flow: Flow) -> io::Result<SenderId> {
        let origin = (path.source, self.addresses.port_of(path).egress(path));
        let flow = origin.1.map_or(Flow::default(), |_| flow);
        let is_it = |sender: &Sender| (sender.origin, sender.flow) == (origin, flow);
        match self.all.iter().position(is_it) {
            Some(index) => Ok(SenderId(index)),
            None => self.open(origin, flow).or_else(|error| {
                let of_another_flow = self.all.iter().position(|sender| sender.origin == origin);
                of_another_flow.map(SenderId).ok_or(error)
            }),
        }
    }

    #[cold]
    fn open(&mut self, origin: Origin, flow: Flow) -> io::Result<SenderId> {
        let _may_close_a_socket = Uncancellable::begin();
        let (source, scope) = (origin.0.ip(), origin.1.unwrap_or(0));
        let socket = open_for(source)?;
        let (level, [fragmenting, class, errors]) = match source {
            IpAddr::V4(_) => (
                IPPROTO_IP,
                [libc::IP_MTU_DISCOVER, libc::IP_TOS, libc::IP_RECVERR],
            ),
            IpAddr::V6(_) => (
                IPPROTO_IPV6,
                [
                    libc::IPV6_MTU_DISCOVER,
                    libc::IPV6_TCLASS,
                    libc::IPV6_RECVERR,
                ],
            ),
        };
        set_option(&*socket, level, fragmenting, libc::IP_PMTUDISC_DO)?;
        set_option(&*socket, level, class, USUAL_CLASS.into())?;
        socket.set_send_buffer_size(self.send_buffer as usize)?;
        // No packet should come to these sockets.
        socket.set_recv_buffer_size(if self.keeps_errors { 1 << 16 } else { 0 })?;
        if self.keeps_errors {
            enable_option(&*socket, level, errors)?;
        }
        keep_to_interface(&socket, scope);
        let port = bind_to_free_port(&socket, source, scope)?;
        self.all.push(Sender {
            origin,
            flow,
            socket,
            port,
            icrc: icrc::Flow::default(),
        });
        Ok(SenderId(self.all.len() - 1))
    }

    /// Call it when no [`SenderId`] is in use.
    #[inline]
    pub(super) fn close_surplus(&mut self) {
        if self.all.len() > MOST_KEPT {
            let _closes_sockets = Uncancellable::begin();
            self.all.truncate(MOST_KEPT);
        }
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = &Socket> {
        self.all.iter().map(|sender| &*sender.socket)
    }
}

pub(super) fn socket_address(ip: IpAddr, port: u16, scope: u32) -> SocketAddr {
    match ip {
        IpAddr::V4(_) => SocketAddr::new(ip, port),
        IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, scope).into(),
    }
}

fn bind_to_free_port(socket: &Socket, source: IpAddr, scope: u32) -> io::Result<u16> {
    let first = system::random() as u16;
    for step in 0..=u16::MAX - LOWEST_PORT {
        let port = LOWEST_PORT | first.wrapping_add(step);
        match rustix::net::bind(socket, &socket_address(source, port, scope)) {
            Err(rustix::io::Errno::ADDRINUSE) => {}
            bound => return Ok(bound.map(|()| port)?),
        }
    }
    Err(rustix::io::Errno::ADDRINUSE.into())
}

impl Index<SenderId> for Senders {
    type Output = Sender;

    #[inline]
    fn index(&self, id: SenderId) -> &Sender {
        &self.all[id.0]
    }
}

impl IndexMut<SenderId> for Senders {
    #[inline]
    fn index_mut(&mut self, id: SenderId) -> &mut Sender {
        &mut self.all[id.0]
    }
}
