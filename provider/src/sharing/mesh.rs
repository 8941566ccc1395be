//! The connections between the processes that share a port.
//!
//! A slot is an abstract socket name, so it is per network namespace and ends with its process.
//! No call here waits, since any member may be stopped in a debugger.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{Timespec, epoll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use rxe_rs_packet::MAX_PACKET_LEN;
use slab::Slab;

use super::Slot;
use crate::Error;
use crate::system::Private;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const LISTENER: u64 = u64::MAX;
pub(crate) const MAX_MESSAGE_LEN: usize = MAX_PACKET_LEN + 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PeerId(usize);

pub(super) enum News {
    /// The first `len` bytes of the buffer, perhaps with a descriptor.
    Message {
        from: PeerId,
        len: usize,
        fd: Option<OwnedFd>,
    },
    Left(PeerId),
}

pub(super) struct Mesh {
    pub slot: Slot,
    udp_port: u16,
    listener: Private<OwnedFd>,
    epoll: Private<OwnedFd>,
    peers: Slab<Private<OwnedFd>>,
}

pub(super) fn open() -> io::Result<Private<OwnedFd>> {
    Ok(Private::new(net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        FLAGS,
        None,
    )?))
}

pub(super) fn name(udp_port: u16, slot: u8) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(
        format!("rxe-rs/{udp_port}/{slot}").as_bytes(),
    )?)
}

/// A message's length, and its descriptor if it has one.
pub(super) fn receive(
    socket: &OwnedFd,
    buffer: &mut [u8],
) -> Result<(usize, Option<OwnedFd>), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let message = net::recvmsg(
        socket,
        &mut [IoSliceMut::new(buffer)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let fd = control.drain().find_map(|item| match item {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    Ok((message.bytes, fd))
}

impl Mesh {
    /// Takes the lowest free slot.
    pub fn claim(udp_port: u16) -> Result<Self, Error> {
        let listener = open()?;
        for slot in Slot::CLAIMABLE {
            match net::bind(&*listener, &name(udp_port, slot)?) {
                Err(Errno::ADDRINUSE) => continue,
                bound => bound?,
            }
            net::listen(&*listener, i32::MAX)?;
            let epoll = Private::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
            epoll::add(
                &*epoll,
                &*listener,
                epoll::EventData::new_u64(LISTENER),
                // Edges, so that having no descriptor to accept with does not make us spin.
                epoll::EventFlags::IN | epoll::EventFlags::ET,
            )?;
            return Ok(Self {
                slot: Slot(slot),
                udp_port,
                listener,
                epoll,
                peers: Slab::new(),
            });
        }
        Err(Error::TooManyProcesses(Slot::CLAIMABLE.len()))
    }

    pub fn connect_to_all(&mut self) -> io::Result<Vec<(PeerId, Slot)>> {
        let (mut found, mut socket, own) = (Vec::new(), open()?, self.slot.0);
        for slot in Slot::CLAIMABLE.filter(|&slot| slot != own) {
            if net::connect(&*socket, &name(self.udp_port, slot)?).is_ok() {
                let connected = std::mem::replace(&mut socket, open()?);
                found.extend(self.admit(connected).map(|peer| (peer, Slot(slot))));
            }
        }
        Ok(found)
    }

    /// Anyone can reach an abstract name, so other users are turned away here.
    fn admit(&mut self, socket: Private<OwnedFd>) -> Option<PeerId> {
        sockopt::socket_peercred(&*socket)
            .ok()
            .filter(|peer| peer.uid == rustix::process::geteuid())?;
        // The kernel caps the size. Packets are passed on in bursts.
        sockopt::set_socket_send_buffer_size(&*socket, 4 << 20).ok()?;
        let data = epoll::EventData::new_u64(self.peers.vacant_key() as u64);
        epoll::add(&*self.epoll, &*socket, data, epoll::EventFlags::IN).ok()?;
        Some(PeerId(self.peers.insert(socket)))
    }

    /// Returns whether the peer's queue took it.
    pub fn send(&self, to: PeerId, parts: &[IoSlice], fd: Option<BorrowedFd>) -> bool {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if fd.is_some() {
            control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
        }
        self.peers.get(to.0).is_some_and(|peer| {
            net::sendmsg(&**peer, parts, &mut control, SendFlags::NOSIGNAL).is_ok()
        })
    }

    pub fn next_news(&mut self, buffer: &mut [u8]) -> Option<News> {
        for _ in 0..2 {
            let mut ready = [MaybeUninit::uninit()];
            let (ready, _) =
                epoll::wait(&*self.epoll, &mut ready, Some(&Timespec::default())).ok()?;
            let token = ready.first()?.data.u64();
            if token != LISTENER {
                return self.read(PeerId(token as usize), buffer);
            }
            while let Ok(socket) = net::accept_with(&*self.listener, FLAGS) {
                self.admit(Private::new(socket));
            }
        }
        None
    }

    fn read(&mut self, from: PeerId, buffer: &mut [u8]) -> Option<News> {
        let peer = &**self.peers.get(from.0)?;
        match receive(peer, buffer) {
            // A reset comes once, before the messages that are still queued.
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNRESET) => None,
            Ok((len @ 1.., fd)) => Some(News::Message { from, len, fd }),
            _ => {
                let _ = epoll::delete(&*self.epoll, peer);
                self.peers.remove(from.0);
                Some(News::Left(from))
            }
        }
    }
}

/// Readable when there is news.
impl AsFd for Mesh {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
