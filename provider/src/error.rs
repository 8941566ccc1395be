//! Why the device refused a call.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rxe_rs_packet::{Gid, Mtu, Qpn};
use rxe_rs_transport::cm::CmError;
use rxe_rs_transport::{Fault, ModifyError, PostError};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{variable} is {value:?}, but must be {expected}")]
    Setting {
        variable: &'static str,
        value: String,
        expected: &'static str,
    },
    #[error("there is no interface {name:?}: give --netdev one of {}", known.join(", "))]
    NoSuchInterface { name: String, known: Vec<String> },
    #[error(
        "UDP port {0} is held by the kernel's rxe, another user or another program: \
         give both peers another with --udp-port"
    )]
    PortHeld(u16),
    #[error("{0} processes already share the UDP port: give further ones another with --udp-port")]
    TooManyProcesses(usize),
    #[error("io_uring is refused here ({0}): use --datapath mmsg")]
    UringRefused(io::Error),
    #[error(
        "the address has no GRH, which RoCE requires: set is_global and a GID index (pingpong's -g 0)"
    )]
    NoGrh,
    #[error(
        "path MTU {asked} is above the active MTU {active}: ask for less (pingpong's -m {active}), \
         or raise the interface's MTU to {}",
        asked.link_mtu()
    )]
    MtuAboveActive { asked: Mtu, active: Mtu },
    #[error("GID index {0} is empty")]
    NoSuchGid(usize),
    #[error("the source and destination GIDs are not of one IP version")]
    MixedFamilies,
    #[error("{what} must be from {least} to {most}, not {given}")]
    OutOfRange {
        what: &'static str,
        given: u32,
        least: u32,
        most: u32,
    },
    #[error("the device already has its {most} {what}")]
    TooMany { what: &'static str, most: u32 },
    #[error("remote write and atomic access need local write access")]
    RemoteWithoutLocalWrite,
    #[error("{0} bytes are more than the machine's memory")]
    LargerThanMemory(usize),
    #[error("the range passes the end of the address space")]
    WrapsAround,
    #[error("the objects belong to different devices")]
    OtherDevice,
    #[error("{0} is in use")]
    AddressInUse(SocketAddr),
    #[error("{0} is not an address of the device")]
    NotOurAddress(IpAddr),
    #[error(
        "the way to {destination} does not start at {netdev}: name its interface with --netdev"
    )]
    OtherInterface { destination: IpAddr, netdev: String },
    #[error("{0} is not a multicast group that the QP can join or has joined")]
    Group(Gid),
    #[error("the CM needs /proc")]
    NoProc,
    #[error(transparent)]
    Cm(#[from] CmError),
    #[error("a memory window is bound to the region")]
    WindowsBound,
    #[error("the region is not on demand")]
    NotOnDemand,
    #[error("the range is not inside the device memory")]
    OutsideDeviceMemory,
    #[error("only XRC QPs use an XRC SRQ, and only by its number")]
    XrcSrq,
    #[error("the file already has an XRC domain")]
    XrcDomainExists,
    #[error("the file has no XRC domain, and O_CREAT is not set")]
    NoXrcDomain,
    #[error("the XRC domain has no target QP {0}")]
    NoSuchTarget(Qpn),
    #[error("QP {0} belongs to another process, whose objects cannot be imported")]
    OtherProcess(Qpn),
    #[error("the CQ has overrun")]
    Overrun,
    #[error("the object belongs to the parent process")]
    Forked,
    #[error(transparent)]
    Memory(#[from] Fault),
    #[error(transparent)]
    Modify(#[from] ModifyError),
    #[error(transparent)]
    Post(#[from] PostError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}

impl Error {
    /// The errno that a NIC's driver gives.
    pub fn errno(&self) -> i32 {
        match self {
            Self::NoSuchInterface { .. } | Self::OtherInterface { .. } | Self::NoProc => {
                libc::ENODEV
            }
            Self::PortHeld(_) | Self::AddressInUse(_) => libc::EADDRINUSE,
            Self::NotOurAddress(_) => libc::EADDRNOTAVAIL,
            Self::Cm(CmError::ServiceTaken) | Self::WindowsBound => libc::EBUSY,
            Self::Cm(CmError::AlreadyConnected) => libc::EISCONN,
            Self::NoSuchGid(_) => libc::ENODATA,
            Self::TooMany { .. }
            | Self::TooManyProcesses(_)
            | Self::LargerThanMemory(_)
            | Self::Post(PostError::Full(_)) => libc::ENOMEM,
            Self::Memory(_) => libc::EFAULT,
            Self::NoXrcDomain => libc::EAGAIN,
            Self::OtherProcess(_) => libc::EOPNOTSUPP,
            Self::Overrun => libc::EOVERFLOW,
            Self::Forked => libc::EACCES,
            Self::UringRefused(error) | Self::Io(error) => {
                error.raw_os_error().unwrap_or(libc::EIO)
            }
            _ => libc::EINVAL,
        }
    }

    /// Whether the user can mend it from the command line, and so should read it.
    pub fn has_remedy(&self) -> bool {
        matches!(
            self,
            Self::Setting { .. }
                | Self::NoSuchInterface { .. }
                | Self::PortHeld(_)
                | Self::TooManyProcesses(_)
                | Self::UringRefused(_)
                | Self::NoGrh
                | Self::OtherInterface { .. }
                | Self::NoProc
                | Self::MtuAboveActive { .. }
        )
    }
}

/// Writes one line to stderr, in one call, so that it stays whole among other threads' output.
#[doc(hidden)]
pub fn tell_user(message: impl std::fmt::Display) {
    let _ = rustix::io::write(
        rustix::stdio::stderr(),
        format!("rxe-rs: {message}\n").as_bytes(),
    );
}
