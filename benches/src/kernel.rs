//! A device of the kernel's rxe that this machine already has.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

/// Carries path MTU 4096.
const LEAST_MTU: usize = 4192;

pub struct KernelRxe {
    pub name: String,
    pub netdev: String,
    pub address: Ipv4Addr,
    pub gid_index: u8,
}

impl KernelRxe {
    /// The first that has an IPv4 address, on an interface with room for every row.
    pub fn find() -> Option<Self> {
        let devices = fs::read_dir("/sys/class/infiniband").ok()?;
        devices
            .flatten()
            .find_map(|device| Self::read(&device.path()))
    }

    fn read(device: &Path) -> Option<Self> {
        let line = |path: &Path| Some(fs::read_to_string(path).ok()?.trim().to_owned());
        // Only rxe has this attribute.
        let netdev = line(&device.join("parent"))?;
        let mtu = line(&Path::new("/sys/class/net").join(&netdev).join("mtu"))?;
        mtu.parse().ok().filter(|&mtu: &usize| mtu >= LEAST_MTU)?;
        let (gid_index, address) = (0..=u8::MAX).find_map(|index| {
            let gid = line(&device.join(format!("ports/1/gids/{index}")))?;
            Some((index, gid.parse::<Ipv6Addr>().ok()?.to_ipv4_mapped()?))
        })?;
        Some(Self {
            name: device.file_name()?.to_str()?.to_owned(),
            netdev,
            address,
            gid_index,
        })
    }
}
