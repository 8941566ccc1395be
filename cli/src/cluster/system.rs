//! The mounts and names by which programs tell a cluster's hosts apart.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use rxe_rs_settings::cluster::{self, Host};

const NONE: Option<&str> = None;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const SHARED_MEMORY: &str = "/dev/shm";

fn mount_new(kind: &str, target: impl AsRef<Path>, flags: MsFlags, options: &str) -> Result<()> {
    let (target, flags) = (
        target.as_ref(),
        flags | MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
    );
    mount(Some(kind), target, Some(kind), flags, Some(options))
        .with_context(|| format!("cannot mount {kind} on {target:?}"))
}

fn cover(target: impl AsRef<Path>, with: &Path) -> Result<()> {
    let target = target.as_ref();
    mount(Some(with), target, NONE, MsFlags::MS_BIND, NONE)
        .with_context(|| format!("cannot replace {target:?}"))
}

/// This thread must have a mount namespace of its own.
pub fn prepare_cluster(directory: &Path, hosts: &[Host]) -> Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
        .context("cannot keep mounts apart")?;
    mount_new("proc", "/proc", MsFlags::MS_NOEXEC, "")?;
    mount_new("tmpfs", directory, MsFlags::empty(), "mode=700")?;
    fs::create_dir(directory.join("sys"))?;
    let line =
        |(place, host): (usize, &Host)| format!("{} {}\n", cluster::ipv4_address(place), host.name);
    let ours = String::from_iter(hosts.iter().enumerate().map(line));
    let machines = fs::read("/etc/hosts").context("cannot read /etc/hosts")?;
    fs::write(
        directory.join("hosts"),
        [ours.as_bytes(), &machines].concat(),
    )?;
    cover("/etc/hosts", &directory.join("hosts"))
}

/// This thread must have the host's namespaces.
pub fn prepare_host(directory: &Path, name: &str) -> Result<()> {
    nix::unistd::sethostname(name)?;
    // sysfs shows the interfaces of the namespace that mounted it. The rest of the machine's stays,
    // with all that is mounted on it.
    let own = directory.join("sys");
    mount_new("sysfs", &own, MsFlags::MS_RDONLY | MsFlags::MS_NOEXEC, "")?;
    for part in ["class/net", "devices/virtual/net"] {
        cover(Path::new("/sys").join(part), &own.join(part))?;
    }
    umount2(&own, MntFlags::MNT_DETACH)?;
    // UCX takes two processes with one boot ID to share memory, and would send nothing.
    let boot_id = directory.join(format!("boot-id-{name}"));
    fs::write(&boot_id, fs::read("/proc/sys/kernel/random/uuid")?)?;
    cover(BOOT_ID, &boot_id)?;
    match directory.starts_with(SHARED_MEMORY) {
        true => Ok(()),
        false => mount_new("tmpfs", SHARED_MEMORY, MsFlags::empty(), "mode=1777"),
    }
}
