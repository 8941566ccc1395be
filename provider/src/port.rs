//! The device's one port: a network interface, seen as GIDs and an MTU.

use std::fs;
use std::net::IpAddr;

use pnet_datalink::{self as datalink, NetworkInterface};
use rxe_rs_packet::{Gid, Mtu};
use rxe_rs_transport::Path;

use crate::{Error, limits, system};

/// It stands where a kernel device on the same interface has ff:fe, and so tells ours apart.
const GUID_MARK: u64 = 0x4791 << 24;

/// A network interface as it was at one time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    pub netdev: String,
    pub ifindex: u32,
    pub is_up: bool,
    pub guid: u64,
    pub active_mtu: Mtu,
    /// IPv4 first and link-local last, so that index 0 reaches the most peers.
    pub gids: Vec<Gid>,
}

impl Port {
    /// It has a CM, and its GIDs are IP addresses.
    #[doc(hidden)]
    pub const CAPABILITIES: u32 = 1 << 16 | 1 << 26;

    /// The codes for four lanes of 10 Gb/s each.
    #[doc(hidden)]
    pub const WIDTH: u8 = 2;
    #[doc(hidden)]
    pub const SPEED: u8 = 4;

    /// Reads the named interface, or else the one most likely to reach a peer.
    pub fn find(netdev: Option<&str>) -> Result<Self, Error> {
        let interfaces = datalink::interfaces();
        let named = |name: &str| interfaces.iter().find(|interface| interface.name == name);
        let usable =
            |interface: &&NetworkInterface| interface.is_lower_up() && !interface.ips.is_empty();
        let found = match netdev {
            Some(name) => named(name),
            None => (default_route().and_then(|name| named(&name)).filter(usable)).or_else(|| {
                let rank = |interface: &&NetworkInterface| {
                    let routable = interface
                        .ips
                        .iter()
                        .any(|network| !is_link_local(network.ip()));
                    (!(usable(interface) && routable), interface.is_loopback())
                };
                interfaces.iter().min_by_key(rank)
            }),
        };
        let interface = found.ok_or_else(|| Error::NoSuchInterface {
            name: netdev.unwrap_or_default().to_owned(),
            known: interfaces
                .iter()
                .map(|interface| interface.name.clone())
                .collect(),
        })?;

        Self::read(interface, &interfaces)
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let interfaces = datalink::interfaces();
        (0..interfaces.len())
            .filter_map(move |index| Self::read(&interfaces[index], &interfaces).ok())
    }

    fn read(interface: &NetworkInterface, interfaces: &[NetworkInterface]) -> Result<Self, Error> {
        let mut addresses: Vec<IpAddr> = interface.ips.iter().map(|network| network.ip()).collect();
        addresses.sort_by_key(|&ip| (ip.is_ipv6(), is_link_local(ip)));
        let [a, b, c, d, e, f] = interface.mac.unwrap_or_default().octets();
        // A VLAN or a bridge has the address of another interface, and a GUID must be its own.
        let twins = interfaces
            .iter()
            .filter(|other| other.mac == interface.mac && other.index < interface.index);
        let a = a ^ 2 ^ (twins.count() as u8) << 2;
        let mtu = Mtu::fitting(system::interface_mtu(&interface.name)?);
        Ok(Self {
            netdev: interface.name.clone(),
            ifindex: interface.index,
            is_up: interface.is_lower_up() && mtu.is_some(),
            guid: u64::from_be_bytes([a, b, c, 0, 0, d, e, f]) | GUID_MARK,
            active_mtu: mtu.unwrap_or(Mtu::M256),
            gids: addresses
                .into_iter()
                .take(limits::GIDS)
                .map(Gid::from)
                .collect(),
        })
    }

    /// The codes of the logical and the physical state.
    #[doc(hidden)]
    pub fn states(&self) -> (u8, u8) {
        const ACTIVE_AND_LINK_UP: (u8, u8) = (4, 5);
        const DOWN_AND_DISABLED: (u8, u8) = (1, 3);
        if self.is_up {
            ACTIVE_AND_LINK_UP
        } else {
            DOWN_AND_DISABLED
        }
    }

    /// What fabric tools call the node.
    #[doc(hidden)]
    pub fn description(&self) -> String {
        let host = rustix::system::uname();
        format!(
            "{} rxe-rs {}",
            host.nodename().to_string_lossy(),
            self.netdev
        )
    }

    pub(crate) fn has(&self, ip: IpAddr) -> bool {
        self.gids.contains(&ip.into())
    }

    /// The path to `destination`, from the address that the host's routes choose.
    pub fn path_to(&self, destination: IpAddr) -> Result<Path, Error> {
        Ok(self.route(None, destination)?.1)
    }

    /// An interface that has gone shows as down. A GID keeps its index unless that leaves a hole.
    pub(crate) fn read_again(&self) -> Self {
        let Ok(mut new) = Self::find(Some(&self.netdev)) else {
            return Self {
                is_up: false,
                ..self.clone()
            };
        };
        new.gids = keeping_places(&self.gids, &new.gids);
        new
    }

    /// The path from one of our GIDs to a peer's.
    pub fn path(&self, gid_index: usize, destination: Gid) -> Result<Path, Error> {
        let source = *self
            .gids
            .get(gid_index)
            .ok_or(Error::NoSuchGid(gid_index))?;
        if source.is_ipv4() != destination.is_ipv4() {
            return Err(Error::MixedFamilies);
        }
        Ok(Path {
            source,
            destination,
            ..Path::default()
        })
    }
}

fn keeping_places(old: &[Gid], new: &[Gid]) -> Vec<Gid> {
    let staying = &old[..old.len().min(new.len())];
    let mut unplaced = new.iter().filter(|gid| !staying.contains(gid));
    let place = |index| {
        staying
            .get(index)
            .filter(|gid| new.contains(gid))
            .or_else(|| unplaced.next())
    };
    (0..new.len()).filter_map(place).copied().collect()
}

pub(crate) fn is_rxe_rs(guid: u64) -> bool {
    guid & 0xffff << 24 == GUID_MARK
}

pub(crate) fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// The interface of the IPv4 default route with the lowest metric, which the kernel lists first.
fn default_route() -> Option<String> {
    let table = fs::read_to_string("/proc/thread-self/net/route").ok()?;
    table.lines().find_map(
        |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "00000000", _, _, _, _, _, "00000000", ..] => Some(name.to_owned()),
            _ => None,
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gids_keep_their_indices_and_leave_no_hole() {
        let gids = |numbers: &[u8]| {
            numbers
                .iter()
                .map(|&number| Gid([number; 16]))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            keeping_places(&gids(&[2, 3]), &gids(&[1, 2, 3])),
            gids(&[2, 3, 1])
        );
        assert_eq!(
            keeping_places(&gids(&[1, 2, 3]), &gids(&[2, 3])),
            gids(&[3, 2])
        );
        assert_eq!(
            keeping_places(&gids(&[1, 2]), &gids(&[2, 4])),
            gids(&[4, 2])
        );
    }
}
