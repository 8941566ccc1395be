//! What running devices say of themselves, for `rxe-rs stats`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};
use std::net::{IpAddr, SocketAddr};

use std::sync::atomic::AtomicU64;

use rustix::fs::MemfdFlags;
use serde::{Deserialize, Serialize};

use crate::{Error, sharing};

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

#[derive(Default)]
pub(crate) struct ObjectCounts {
    pub pds: AtomicU64,
    pub cqs: AtomicU64,
}

impl LaneStatus {
    /// In a file, since it may be longer than a message.
    pub(crate) fn to_file(&self) -> io::Result<File> {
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
        let answers = sharing::ask_for_status(udp_port)?.into_iter();
        Ok(answers
            .map(|(process, file)| (process, file.and_then(read)))
            .collect())
    }
}
