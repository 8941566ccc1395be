//! What running devices say of themselves, for `rxe-rs stats`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};
use std::net::{IpAddr, SocketAddr};

use rustix::fs::MemfdFlags;
use rxe_rs_lane::SERVED_COUNTERS;
use rxe_rs_packet::Gid;
use rxe_rs_progress::Engine;
use rxe_rs_settings::Error;
use rxe_rs_transport::Counter;
use serde::{Deserialize, Serialize};

use crate::plane::Plane;
use crate::sharing::inquiry::ask_for_status;

/// Of one lane. Other releases read it too, so a field may be added but never changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneStatus {
    pub netdev: String,
    pub counters: BTreeMap<String, u64>,
    /// How many of each of `pd`, `cq`, `mr` and `srq` the device has. Only its first lane says.
    pub objects: BTreeMap<String, u64>,
    pub qps: Vec<QpStatus>,
    pub cm_ids: Vec<CmIdStatus>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QpStatus {
    pub qpn: u32,
    #[serde(rename = "type")]
    pub service: String,
    pub state: String,
    pub peer: Option<IpAddr>,
    pub peer_qpn: Option<u32>,
    pub mtu: usize,
    pub sq_psn: u32,
    pub rq_psn: u32,
    /// The requests that have not completed.
    pub sends: usize,
    pub receives: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CmIdStatus {
    pub id: u64,
    /// An `rdma_port_space`.
    pub port_space: u32,
    pub state: String,
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
}

impl LaneStatus {
    /// In a file, since it may be longer than a message.
    pub fn to_file(&self) -> io::Result<File> {
        let mut file = File::from(rustix::fs::memfd_create(
            "rxe-rs-status",
            MemfdFlags::CLOEXEC,
        )?);
        serde_json::to_writer(BufWriter::new(&file), self)?;
        file.rewind()?;
        Ok(file)
    }

    /// Each lane on the port, with its process ID. One that is stopped has no status.
    pub fn gather(udp_port: u16) -> Result<Vec<(u32, Option<Self>)>, Error> {
        let read = |file| serde_json::from_reader(BufReader::new(file)).ok();
        let answers = ask_for_status(udp_port)?.into_iter();
        Ok(answers
            .map(|(process, file)| (process, file.and_then(read)))
            .collect())
    }
}

impl Plane {
    /// The lane's lock is held only to copy numbers.
    pub(crate) fn status(&self, lane: usize) -> Option<LaneStatus> {
        let copy = |Engine { lane, .. }: &mut Engine| {
            let own = lane.qps.iter().filter(|(_, _, owners)| !owners.is_empty());
            let qps = own.map(|(qp, peer, _)| (*qp.spec(), *qp.attributes(), qp.pending(), peer));
            (
                Vec::from_iter(qps),
                lane.resources.ledger.counts,
                lane.resources.srqs.len(),
            )
        };
        let (qps, mut counts, srqs) = self.lanes.drivers[lane].with(copy).ok()?;
        let served = self.exposure.iter().flat_map(|it| it.served(lane));
        for (counter, count) in SERVED_COUNTERS.into_iter().zip(served) {
            counts[counter as usize] += count;
        }
        let qps = qps
            .into_iter()
            .map(|(spec, attributes, (sends, receives), peer)| QpStatus {
                qpn: spec.qpn.get(),
                service: spec.service.to_string(),
                state: attributes.state.to_string(),
                peer: peer.map(Gid::ip),
                peer_qpn: peer.map(|_| attributes.dest_qp.get()),
                mtu: attributes.mtu.bytes(),
                sq_psn: attributes.send_psn.get(),
                rq_psn: attributes.receive_psn.get(),
                sends,
                receives,
            });
        let mut status = LaneStatus {
            netdev: self.agents.port().netdev.clone(),
            counters: Counter::NAMES
                .map(String::from)
                .into_iter()
                .zip(counts)
                .collect(),
            qps: qps.collect(),
            ..LaneStatus::default()
        };
        if lane == 0 {
            let objects = (self.count_objects)().into_iter().chain([("srq", srqs)]);
            status
                .objects
                .extend(objects.map(|(name, count)| (name.into(), count as u64)));
            status
                .cm_ids
                .extend(
                    self.cm
                        .describe_ids()
                        .map(|(id, space, state, route)| CmIdStatus {
                            id,
                            port_space: space as u32,
                            state,
                            local: route.local,
                            peer: route.peer,
                        }),
                );
        }
        status.qps.sort_by_key(|qp| qp.qpn);
        status.cm_ids.sort_by_key(|id| id.id);
        Some(status)
    }
}
