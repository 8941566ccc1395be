//! The connection manager: the handshakes that tell two QPs about each other, and part them.
//!
//! [`Manager`] takes calls, messages and the time, and gives [`Output`]s. It touches no QP.

mod arrivals;
mod calls;
mod connection;
mod listeners;
mod manager;
mod qp_attributes;

use rxe_rs_packet::mad::cm::Message;
use rxe_rs_packet::{Mtu, Psn, Qpn, Service};

use crate::Path;
pub use connection::{Connection, Phase};
pub use listeners::{Listeners, ServiceRange};
pub use manager::{Config, Manager};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Request,
    Response,
    Established,
    Rejected(u16),
    /// A UD service was refused, with this SIDR status.
    Refused(u8),
    Unreachable,
    Disconnected {
        timed_out: bool,
    },
    TimewaitOver,
}

#[derive(Clone, Debug)]
pub enum Output {
    Send {
        path: Path,
        transaction: u64,
        message: Box<Message>,
    },
    /// With the peer's private data.
    Event(CommId, Event, Vec<u8>),
    Entered(CommId, Phase),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CmError {
    #[error(
        "the id is not in a state for this call: a client resolves the address and the route, waiting for each event, and then connects; a server binds, listens and accepts"
    )]
    WrongState,
    #[error("the id is already connected")]
    AlreadyConnected,
    #[error("{given} bytes of private data are more than the {most} that fit")]
    PrivateDataTooLong { given: usize, most: usize },
    #[error("another listener has some of these service IDs")]
    ServiceTaken,
}

fn private_data<const LEN: usize>(given: &[u8]) -> Result<[u8; LEN], CmError> {
    let mut padded = [0; LEN];
    let too_long = CmError::PrivateDataTooLong {
        given: given.len(),
        most: LEN,
    };
    padded
        .get_mut(..given.len())
        .ok_or(too_long)?
        .copy_from_slice(given);
    Ok(padded)
}
