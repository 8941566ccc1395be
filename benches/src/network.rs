//! The network namespaces in which the two sides run. They vanish with the process.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, setns, unshare};
use nix::unistd::{Pid, getegid, geteuid};

use crate::child::administer;

pub const MTU: usize = 9000;

const THIS_NAMESPACE: &str = "/proc/thread-self/ns/net";
const THIS_THREAD: Pid = Pid::from_raw(0);

pub struct Network {
    pub server: Host,
    pub client: Host,
}

/// One end of the link: a namespace, and the CPU on which everything in it runs.
pub struct Host {
    pub netdev: String,
    pub address: Ipv4Addr,
    namespace: File,
    cpu: usize,
}

impl Network {
    /// Two new namespaces, joined by a veth pair.
    pub fn veth([server_cpu, client_cpu]: [usize; 2]) -> Result<Self> {
        new_namespace()?;
        let server = Host::here("server0", Ipv4Addr::new(192, 0, 2, 1), server_cpu)?;
        new_namespace()?;
        let client = Host::here("client0", Ipv4Addr::new(192, 0, 2, 2), client_cpu)?;
        administer(&format!(
            "ip link add name {} type veth peer name {} netns {}",
            client.netdev,
            server.netdev,
            server.namespace_path(),
        ))?;
        server.configure()?;
        client.configure()?;
        Ok(Self { server, client })
    }

    /// One new namespace, which both hosts share.
    pub fn loopback(cpus: [usize; 2]) -> Result<Self> {
        new_namespace()?;
        Self::existing("lo", Ipv4Addr::LOCALHOST, cpus)
    }

    /// Both hosts share an interface of this thread's namespace.
    pub fn existing(netdev: &str, address: Ipv4Addr, cpus: [usize; 2]) -> Result<Self> {
        Ok(Self {
            server: Host::here(netdev, address, cpus[0])?,
            client: Host::here(netdev, address, cpus[1])?,
        })
    }

    pub fn cpus(&self) -> [usize; 2] {
        [self.server.cpu, self.client.cpu]
    }

    /// For programs that do not choose. The machine's default may be BBR, whose pacing only slows a
    /// link that loses nothing.
    pub fn route_tcp_with_reno(&self) -> Result<()> {
        for (host, peer) in [(&self.server, &self.client), (&self.client, &self.server)] {
            host.enter()?;
            administer(&format!(
                "ip route replace {} dev {} congctl reno",
                peer.address, host.netdev
            ))?;
        }
        Ok(())
    }

    /// For a process that is both ends.
    pub fn enter_with_both_cpus(&self) -> Result<()> {
        self.client.enter()?;
        run_on(&self.cpus())
    }
}

impl Host {
    fn here(netdev: &str, address: Ipv4Addr, cpu: usize) -> Result<Self> {
        let namespace = File::open(THIS_NAMESPACE)?;
        Ok(Self {
            netdev: netdev.into(),
            address,
            namespace,
            cpu,
        })
    }

    /// The name by which other processes can open the namespace.
    fn namespace_path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.namespace.as_raw_fd())
    }

    /// The words that run a program here, when it is not this process that starts it.
    pub fn entering_command(&self) -> String {
        format!(
            "nsenter --net={} taskset -c {}",
            self.namespace_path(),
            self.cpu
        )
    }

    fn configure(&self) -> Result<()> {
        self.enter()?;
        administer(&format!(
            "ip address add {}/24 dev {}",
            self.address, self.netdev
        ))?;
        administer(&format!("ip link set {} mtu {MTU} up", self.netdev)).map(drop)
    }

    /// Moves the calling thread here. Its new sockets, threads and children follow it, which is
    /// how perftest and the peers come to be pinned alike.
    pub fn enter(&self) -> Result<()> {
        // An ordinary user may not enter the machine's own namespace, even from inside.
        if fs::metadata(THIS_NAMESPACE)?.ino() != self.namespace.metadata()?.ino() {
            setns(&self.namespace, CloneFlags::CLONE_NEWNET).context("cannot enter a namespace")?;
        }
        run_on(&[self.cpu])
    }
}

/// Pins the calling thread, and its later threads and children.
pub fn run_on(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter()
        .try_for_each(|&cpu| set.set(cpu))
        .and_then(|()| sched_setaffinity(THIS_THREAD, &set))
        .with_context(|| format!("cannot run on CPUs {cpus:?}"))
}

pub fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(THIS_THREAD).unwrap_or_default();
    (0..CpuSet::count())
        .filter(|&cpu| allowed.is_set(cpu) == Ok(true))
        .collect()
}

/// Takes the process off the machine's network for good. It must have only one thread.
pub fn leave_the_machine() -> Result<()> {
    enter_user_namespace()
        .context("cannot make a user namespace; allow unprivileged ones, or run as root")?;
    new_namespace()
}

fn new_namespace() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
    administer("ip link set lo up").map(drop)
}

fn enter_user_namespace() -> Result<()> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER)?;
    // Only user 0 keeps its capabilities across exec, and `ip` needs them.
    fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/gid_map", format!("0 {group} 1"))?;
    Ok(())
}
