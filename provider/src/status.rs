//! What running devices say of themselves, for `rxe-rs stats`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};
use std::net::{IpAddr, SocketAddr};

use rustix::fs::MemfdFlags;
use serde::{Deserialize, Serialize};

use crate::{Error, sharing};

/// Of one lane. Other releases read it too, so a field may be added but never changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneStatus {
    pub netdev: String,
    pub counters: BTreeMap<String, u64>,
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
    /// The requests that have not completed.
    pub sends: usize,
    pub receives: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CmIdStatus {
    pub id: u64,
    pub state: String,
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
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
