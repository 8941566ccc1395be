//! The one guest that all tests share, and running a pair of programs on any two devices.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use rxe_rs_tests::{Datapath, Guest, Machine, Output, Pair, devinfo};

/// It is never dropped; QEMU dies with the main thread.
pub static GUEST: LazyLock<Guest> = LazyLock::new(|| Guest::boot(9000));

/// A device, and the way to run a program on it.
pub struct Side {
    machine: &'static dyn Machine,
    address: &'static str,
    launcher: String,
    device: &'static str,
    gid_index: usize,
}

impl Side {
    pub fn kernel(family: &str) -> Self {
        Self::new(&*GUEST, Guest::ADDRESS, String::new(), "rxe0", family)
    }

    pub fn ours_on_the_host(datapath: Datapath, family: &str) -> Self {
        let launcher = datapath.line("");
        Self::new(&GUEST.host, Guest::HOST_ADDRESS, launcher, "rxe-rs", family)
    }

    /// It loses some packets in each direction.
    pub fn ours_with_loss() -> Self {
        let launcher = "rxe-rs run --log off --fault drop,p=2%,dir=both --".into();
        Self::new(&GUEST.host, Guest::HOST_ADDRESS, launcher, "rxe-rs", "ipv4")
    }

    pub fn in_the_guest(launcher: &str, device: &'static str) -> Self {
        Self::new(&*GUEST, Guest::ADDRESS, launcher.to_owned(), device, "ipv4")
    }

    fn new(
        machine: &'static dyn Machine,
        address: &'static str,
        launcher: String,
        device: &'static str,
        family: &str,
    ) -> Self {
        let report = machine.run(&format!("{launcher} ibv_devinfo -v -d {device}"));
        let wanted = |address: &IpAddr| match address {
            IpAddr::V4(_) => family == "ipv4",
            IpAddr::V6(address) => family == "ipv6" && !address.is_unicast_link_local(),
        };
        let gids = devinfo::gids(report.assert_success());
        let Some(&(gid_index, _)) = gids.iter().find(|(_, address)| wanted(address)) else {
            panic!("there is no {family} GID\n{report}");
        };
        Self {
            machine,
            address,
            launcher,
            device,
            gid_index,
        }
    }

    fn line(&self, program: &str, tcp_port: u16) -> String {
        let is_perftest = program.starts_with("ib_");
        let gid_flag = if is_perftest { "-x" } else { "-g" };
        format!(
            "{} {program} -d {} {gid_flag} {} -p {tcp_port}",
            self.launcher, self.device, self.gid_index
        )
    }

    /// Both sides must succeed. Returns the client's output.
    #[track_caller]
    pub fn serve(&self, program: &str, client: &Self) -> Output {
        // A failed test may have left a server on its port.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(20000);
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        let server_line = self.line(program, port);
        let client_line = format!("{} {}", client.line(program, port), self.address);
        Pair::start(
            self.machine,
            &server_line,
            port,
            client.machine,
            &client_line,
        )
        .succeed()
    }
}
