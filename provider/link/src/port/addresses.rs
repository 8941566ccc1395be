//! Which interface a packet leaves by, and whether one that has arrived came the right way.

use std::sync::Arc;

use rxe_rs_os::log::{Kind, Weight, defer};
use rxe_rs_packet::{Envelope, Gid};
use rxe_rs_transport::Path;

use super::known::{KnownPort, KnownPorts};
use super::snapshot::Port;

const LOOPBACK_INDEX: u32 = 1;

/// A lane's copy of the process's ports, so that packets take no lock to read them.
#[derive(Clone)]
pub struct Addresses {
    known: KnownPorts,
    /// The index of the lane's own port.
    own: usize,
    ports: Vec<Arc<Port>>,
    /// The GIDs of all the ports, in one list because each packet searches it.
    gids: Vec<Gid>,
    version: u64,
}

impl Addresses {
    pub fn new(known: &KnownPorts, own: usize) -> Self {
        let (version, ports) = (known.version(), Vec::from_iter(known.iter()));
        Self {
            version,
            own,
            gids: ports.iter().flat_map(|port| &port.gids).copied().collect(),
            ports,
            known: known.clone(),
        }
    }

    #[cfg(test)]
    pub fn of_loopback() -> Self {
        Self::new(&KnownPorts::new(vec![Port::find(Some("lo")).unwrap()]), 0)
    }

    #[inline]
    pub fn refresh(&mut self) {
        if self.version != self.known.version() {
            self.reload();
        }
    }

    #[cold]
    #[inline(never)]
    fn reload(&mut self) {
        *self = Self::new(&self.known, self.own);
    }

    #[inline]
    pub fn own(&self) -> &Port {
        &self.ports[self.own]
    }

    /// The lane's own port, as it is followed.
    pub fn known(&self) -> &KnownPort {
        self.known.of_device(self.own)
    }

    /// Whether any device of the process has this GID.
    #[inline]
    pub fn have(&self, gid: Gid) -> bool {
        self.gids.contains(&gid)
    }

    /// The port that has the path's source. It need not be our own, as the CM also sends for the
    /// process's other devices.
    pub fn port_of(&self, path: &Path) -> &Arc<Port> {
        let mut all = [&self.ports[self.own]].into_iter().chain(&self.ports);
        (all.find(|port| port.gids.contains(&path.source))).unwrap_or(&self.ports[self.own])
    }

    /// Whether the packet came from this host, or by the interface that has its address. Linux
    /// takes any of the host's addresses on any interface, and a NIC does not.
    ///
    /// For unicast the answer is the same in every process, so the first to see it decides.
    #[inline]
    pub fn came_by_its_interface(&self, destination: Gid, ifindex: u32) -> bool {
        let own = self.own();
        if destination.is_multicast() {
            let mut netdevs = own.gids.iter().filter_map(|&gid| own.netdev_of(gid));
            return ifindex == own.ifindex || netdevs.any(|(_, index)| index == ifindex);
        }
        own.interface_has(ifindex, destination) || ifindex == LOOPBACK_INDEX
    }

    /// Whether a packet to that address is for this device's QPs.
    #[inline]
    pub fn serve_qps_at(&self, destination: Gid) -> bool {
        self.own().gids.contains(&destination)
            || destination.is_multicast()
            || destination.ip().is_loopback() && self.own().choices.address.is_none()
    }

    /// Explains the drop of a packet for an address that this device does not have.
    #[cold]
    pub fn explain_misaddressed(&self, envelope: &Envelope) {
        defer(Weight::Mistake, Kind::new("misaddressed", ()), || {
            format!(
                "a packet from {} is dropped: it is for {}, and the device is on {}: name that \
                 address's interface with --netdev",
                envelope.source.ip(),
                envelope.destination.ip(),
                self.own().netdev
            )
        });
    }

    /// Whether our CM is to answer this MAD. It serves all of the process's devices. It answers a
    /// sender on this host for any address, so that the sender learns at once that nothing listens
    /// there.
    pub fn serve_mad(&self, envelope: &Envelope) -> bool {
        self.have(envelope.destination) || self.own().is_on_this_host(envelope.source)
    }
}
