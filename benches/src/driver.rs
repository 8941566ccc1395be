//! The RDMA drivers, and how a program is started on each.

use std::ffi::OsStr;
use std::process::Command;

use crate::network::Host;
use crate::testbed::{Place, Testbed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Driver {
    Uring,
    Mmsg,
    /// io_uring, with 1% of the packets dropped by rxe-rs itself.
    UringDropping,
    MmsgDropping,
    Kernel,
}

impl Driver {
    /// Those of `rxe-rs run`, which the kernel's driver does not need.
    pub fn options(self) -> Option<&'static str> {
        Some(match self {
            Self::Uring => "--datapath uring",
            Self::Mmsg => "--datapath mmsg",
            Self::UringDropping => "--datapath uring --fault drop,p=1%",
            Self::MmsgDropping => "--datapath mmsg --fault drop,p=1%",
            Self::Kernel => return None,
        })
    }

    pub fn command(self, testbed: &Testbed, host: &Host, program: impl AsRef<OsStr>) -> Command {
        let Some(options) = self.options() else {
            return Command::new(program);
        };
        let mut command = Command::new(testbed.rxe_rs);
        command
            .args(["run", "--netdev", &host.netdev, "--socket-buffer"])
            .arg(testbed.socket_buffer.to_string())
            .args(options.split(' '));
        if testbed.place == Place::Kernel {
            // The kernel's rxe holds the usual port.
            command
                .args(["--udp-port", "4792"])
                .env("RXE_RS_LOCAL_LINK", "udp");
        }
        command.arg("--").arg(program);
        command
    }

    /// The same with mmsg, if this is rxe-rs with io_uring.
    pub fn on_mmsg(self) -> Option<Self> {
        match self {
            Self::Uring => Some(Self::Mmsg),
            Self::UringDropping => Some(Self::MmsgDropping),
            Self::Mmsg | Self::MmsgDropping | Self::Kernel => None,
        }
    }

    /// The device's name, and the index of its IPv4 GID.
    pub fn device<'a>(self, testbed: &Testbed<'a>) -> (&'a str, u8) {
        let kernel = testbed.kernel.filter(|_| self == Self::Kernel);
        kernel.map_or(("rxe-rs", 0), |kernel| (&kernel.name, kernel.gid_index))
    }
}
