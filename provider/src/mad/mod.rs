//! Management datagrams other than the CM's: programs' agents, and the node's own two.

mod agents;
mod node;
mod performance;

use std::sync::Arc;
use std::time::Duration;

use rxe_rs_packet::Qpn;
use rxe_rs_packet::mad::{Mad, QKEY, QP1};
use rxe_rs_transport::Path;

use crate::{Device, Error, EventQueue};
pub(crate) use agents::Agents;
pub(crate) use node::Node;
pub use performance::PortCounters;

#[derive(Debug, thiserror::Error)]
pub enum MadError {
    #[error("the port has no agent {0}")]
    NoSuchAgent(u32),
    #[error("another agent takes those methods of class {0:#x}")]
    MethodsTaken(u8),
    #[error("a directed route cannot pass through an adapter, or leave by a port other than 1")]
    ThroughAdapter,
    #[error(transparent)]
    Device(#[from] Error),
}

/// The class that an agent speaks, and the requests that it takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MadFilter {
    pub class: u8,
    pub class_version: u8,
    /// A bit for each method.
    pub methods: u128,
    /// Only for the vendor classes from 0x30 to 0x4f.
    pub oui: [u8; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MadAddress {
    /// `None` is the local port.
    pub path: Option<Path>,
    pub qpn: Qpn,
    pub qkey: u32,
}

impl MadAddress {
    pub fn management(path: Option<Path>) -> Self {
        Self {
            path,
            qpn: QP1,
            qkey: QKEY,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct MadDelivery {
    pub agent: u32,
    pub peer: MadAddress,
    pub mad: Mad,
    /// Set if this is the agent's own request, which got no answer.
    pub errno: Option<i32>,
}

/// Some agents, and the queue of what comes for them.
pub struct MadPort {
    device: Device,
    deliveries: Arc<EventQueue<MadDelivery>>,
}

impl Device {
    #[doc(hidden)]
    pub fn open_mad_port(&self) -> Result<MadPort, Error> {
        Ok(MadPort {
            device: self.clone(),
            deliveries: Arc::new(EventQueue::new()?),
        })
    }
}

impl MadPort {
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn deliveries(&self) -> &EventQueue<MadDelivery> {
        &self.deliveries
    }

    /// Returns the agent's number.
    pub fn register(&self, filter: MadFilter) -> Result<u32, MadError> {
        if filter.methods != 0 {
            self.device.join_network()?;
        }
        let mut engine = self.device.driver().lock_quietly()?;
        engine.agents.register(&self.deliveries, filter)
    }

    pub fn unregister(&self, agent: u32) -> Result<(), MadError> {
        let mut engine = self.device.driver().lock_quietly()?;
        match engine.agents.remove(&self.deliveries, Some(agent)) {
            0 => Err(MadError::NoSuchAgent(agent)),
            _ => Ok(()),
        }
    }

    /// A request with a timeout is sent up to `retries` more times, and comes back if none of them
    /// is answered. The upper half of its transaction ID becomes ours.
    pub fn send(
        &self,
        agent: u32,
        to: MadAddress,
        mad: Mad,
        timeout: Duration,
        retries: u32,
    ) -> Result<(), MadError> {
        self.device.refresh_port();
        let way = self.device.driver().lock_quietly()?.agents.way(&to, &mad)?;
        if matches!(way, agents::Way::Wire(_)) {
            self.device.join_network()?;
        }
        let sending = agents::Sending {
            agent,
            to,
            mad,
            timeout,
            retries,
        };
        let mut engine = self.device.driver().lock()?;
        let (slot, now) = (engine.slot(), engine.resources.now);
        engine
            .agents
            .send(&self.deliveries, sending, way, slot, now)
    }
}

impl Drop for MadPort {
    fn drop(&mut self) {
        if let Ok(mut engine) = self.device.driver().lock_quietly() {
            engine.agents.remove(&self.deliveries, None);
        }
    }
}
