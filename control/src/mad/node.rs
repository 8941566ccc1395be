//! The subnet management agent, which says what the node is and whom it knows.

use std::sync::Arc;

use rxe_rs_link::{Board, KnownPort, Port};
use rxe_rs_packet::mad::management::{
    Attribute, Neighbour, Neighbours, NodeDescription, NodeInfo, PKeyTable, PortInfo, status,
};
use rxe_rs_packet::mad::{Mad, class, method};
use rxe_rs_packet::{DEFAULT_PKEY, Mtu};
use zerocopy::{FromZeros, IntoBytes};

use super::performance;

pub struct Node {
    pub known: Arc<KnownPort>,
    pub udp_port: u16,
    pub is_discoverable: bool,
}

impl Node {
    pub fn port(&self) -> Arc<Port> {
        self.known.port()
    }

    fn board(&self, port: &Port) -> Board {
        Board {
            ifindex: port.ifindex,
            udp_port: self.udp_port,
        }
    }

    pub fn serves(mad: &Mad) -> bool {
        [class::SUBNET, class::DIRECTED_ROUTE, class::PERFORMANCE].contains(&mad.class)
            && [method::GET, method::SET].contains(&mad.method)
    }

    /// Only this host may change anything.
    pub fn answer(&self, request: &Mad, is_local: bool) -> Mad {
        let (port, (hops_made, hops)) = (self.port(), request.hops());
        let outcome = match request.class {
            _ if (request.base_version, request.class_version) != (1, 1) => {
                Err(status::BAD_VERSION)
            }
            // The route goes on through us, and an adapter forwards nothing.
            class::DIRECTED_ROUTE if hops_made != hops || hops > 1 => Err(status::INVALID_FIELD),
            class::PERFORMANCE if request.method == method::GET || is_local => {
                performance::answer(request, self.board(&port))
            }
            _ if request.method == method::GET => self.get(request, &port),
            _ => Err(status::UNSUPPORTED_ATTRIBUTE),
        };
        request.answered(outcome.as_deref().map_err(|&status| status))
    }

    fn get(&self, request: &Mad, port: &Port) -> Result<Vec<u8>, u16> {
        Ok(match (request.attribute.get(), request.modifier.get()) {
            (NodeInfo::ID, _) => node_info(port).as_bytes().into(),
            (NodeDescription::ID, _) => {
                let mut text = port.description().into_bytes();
                text.truncate(size_of::<NodeDescription>());
                text
            }
            (PortInfo::ID, 0 | 1) => port_info(port).as_bytes().into(),
            (PKeyTable::ID, block) if block & 0xffff == 0 => DEFAULT_PKEY.to_be_bytes().into(),
            (PortInfo::ID | PKeyTable::ID, _) => return Err(status::INVALID_FIELD),
            (Neighbours::ID, first) => self.neighbours(port, first as usize).as_bytes().into(),
            _ => return Err(status::UNSUPPORTED_ATTRIBUTE),
        })
    }

    fn neighbours(&self, port: &Port, first: usize) -> Neighbours {
        let peers = self.board(port).read().peers.into_iter();
        let peers = peers
            .filter(|peer| !port.gids.contains(peer))
            .map(|peer| (Neighbour::PEER, peer));
        let siblings = Port::all()
            .filter(|other| other.ifindex != port.ifindex)
            .filter(|other| self.board(other).read().is_discoverable)
            .filter_map(|other| other.gids.first().copied())
            .filter(|gid| !gid.ip().is_loopback())
            .map(|gid| (Neighbour::SIBLING, gid));
        let mut block = Neighbours::new_zeroed();
        for (entry, (kind, gid)) in block
            .entries
            .iter_mut()
            .zip(peers.chain(siblings).skip(first))
        {
            *entry = Neighbour { kind, gid: gid.0 };
        }
        block
    }
}

fn node_info(port: &Port) -> NodeInfo {
    const CHANNEL_ADAPTER: u8 = 1;
    let [_, vendor_id @ ..] = Port::VENDOR_ID.to_be_bytes();
    NodeInfo {
        base_version: 1,
        class_version: 1,
        node_type: CHANNEL_ADAPTER,
        ports: 1,
        system_guid: port.guid.into(),
        node_guid: port.guid.into(),
        port_guid: port.guid.into(),
        partitions: 1.into(),
        local_port: 1,
        vendor_id,
        ..FromZeros::new_zeroed()
    }
}

fn port_info(port: &Port) -> PortInfo {
    const POLLING: u8 = 2;
    const ONE_LANE: u8 = 1;
    let halves = |high: u8, low: u8| high << 4 | low;
    let (state, physical_state) = port.states();
    let gid = port.gids.first().copied().unwrap_or_default();
    PortInfo {
        gid_prefix: std::array::from_fn(|index| gid.0[index]),
        capabilities: Port::CAPABILITIES.into(),
        local_port: 1,
        widths: [Port::WIDTH; 3],
        speeds_and_state: halves(Port::SPEED, state),
        physical_state_and_default: halves(physical_state, POLLING),
        active_and_enabled_speed: halves(Port::SPEED, Port::SPEED),
        mtu_and_service_level: halves(port.active_mtu as u8, 0),
        lanes_and_init_type: halves(ONE_LANE, 0),
        init_reply_and_largest_mtu: Mtu::M4096 as u8,
        lanes_in_use_and_filters: halves(ONE_LANE, 0),
        guids: port.gid_table_len.try_into().unwrap_or(u8::MAX),
        ..FromZeros::new_zeroed()
    }
}
