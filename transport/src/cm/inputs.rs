//! What the owner tells the connection manager.

use rxe_rs_packet::{Mtu, Psn, Qpn, Service};

use crate::Path;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub guid: u64,
    /// Each of these times is 4.096 µs times two to its power.
    pub response_timeout: u8,
    pub ack_delay: u8,
}

/// Our name for a connection, which is on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommId(pub u32);

/// What one side brings to a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Terms {
    pub qpn: Qpn,
    /// For UD.
    pub qkey: u32,
    /// The READs and atomics that it takes at once.
    pub responder_resources: u8,
    /// The READs and atomics that it sends at once.
    pub initiator_depth: u8,
    /// The connecting side's count holds for both.
    pub retries: u8,
    /// How often the other side retries after an RNR NAK.
    pub rnr_retries: u8,
    pub flow_control: bool,
    pub has_srq: bool,
}

/// Whom to ask for a connection, and by which way.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub service_id: u64,
    /// UD asks only for the peer's QP number and Q_Key.
    pub service: Service,
    pub path: Path,
    pub mtu: Mtu,
    pub ack_timeout: u8,
}

/// What the owner chooses for a new connection. Neither should be easy to guess.
#[derive(Clone, Copy, Debug)]
pub struct Fresh {
    pub id: CommId,
    pub psn: Psn,
}

/// The owner's answer to a request that is not a duplicate.
#[derive(Clone, Copy, Debug)]
pub enum Admission {
    Take(Fresh),
    Reject(u16),
    /// The backlog is full. The peer will ask again.
    Ignore,
}
