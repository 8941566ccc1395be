//! Two network namespaces joined by a veth pair. They vanish with the process.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, setns, unshare};
use nix::unistd::{Pid, getegid, geteuid};

use crate::child::{self, Child};

pub const MTU: usize = 9000;

const THIS_THREAD: Pid = Pid::from_raw(0);

pub struct Network {
    pub server: Host,
    pub client: Host,
}

/// One end of the link: a namespace, and the CPU on which everything in it runs.
pub struct Host {
    pub netdev: &'static str,
    pub address: Ipv4Addr,
    namespace: File,
    cpu: usize,
}

impl Network {
    /// Takes the process off the machine's network for good. It must have only one thread.
    pub fn create(server_cpu: usize, client_cpu: usize) -> Result<Self> {
        enter_user_namespace()
            .context("cannot make a user namespace; allow unprivileged ones, or run as root")?;
        let server = Host::create("server0", Ipv4Addr::new(192, 0, 2, 1), server_cpu)?;
        let client = Host::create("client0", Ipv4Addr::new(192, 0, 2, 2), client_cpu)?;

        client.enter()?;
        ip(&format!(
            "link add name {} type veth peer name {} netns /proc/{}/fd/{}",
            client.netdev,
            server.netdev,
            process::id(),
            server.namespace.as_raw_fd(),
        ))?;
        server.configure()?;
        client.configure()?;
        Ok(Self { server, client })
    }
}

impl Host {
    fn create(netdev: &'static str, address: Ipv4Addr, cpu: usize) -> Result<Self> {
        unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
        let namespace = File::open("/proc/thread-self/ns/net")?;
        Ok(Self {
            netdev,
            address,
            namespace,
            cpu,
        })
    }

    fn configure(&self) -> Result<()> {
        self.enter()?;
        ip("link set lo up")?;
        ip(&format!(
            "address add {}/24 dev {}",
            self.address, self.netdev
        ))?;
        ip(&format!("link set {} mtu {MTU} up", self.netdev))
    }

    /// Moves the calling thread here. Its new sockets, threads and children follow it, which is
    /// how perftest and the peers come to be pinned alike.
    pub fn enter(&self) -> Result<()> {
        setns(&self.namespace, CloneFlags::CLONE_NEWNET).context("cannot enter a namespace")?;
        let mut cpus = CpuSet::new();
        cpus.set(self.cpu)
            .and_then(|()| sched_setaffinity(THIS_THREAD, &cpus))
            .with_context(|| format!("cannot run on CPU {}", self.cpu))
    }
}

pub fn allowed_cpus() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count())
        .filter(|&cpu| allowed.is_set(cpu) == Ok(true))
        .collect())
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

fn ip(arguments: &str) -> Result<()> {
    // An ordinary user's PATH may lack the directories where `ip` lives.
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new("ip");
    command.args(arguments.split(' ')).env("PATH", path);
    let mut ip = Child::spawn(
        &format!("`ip {arguments}`"),
        &command,
        Duration::from_secs(10),
    )?;
    child::wait_for(|| ip.has_finished())
}
