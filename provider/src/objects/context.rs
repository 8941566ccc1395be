//! One user of the device.

use std::sync::Arc;

use crate::engine::Owner;
use crate::{AsyncEvent, Device, Error, EventQueue};

/// One user of the device, who makes protection domains and CQs.
#[derive(Clone)]
pub struct Context {
    device: Device,
    events: Arc<EventQueue<AsyncEvent>>,
}

impl Context {
    pub(crate) fn new(device: Device) -> Result<Self, Error> {
        let events = Arc::new(EventQueue::new()?);
        device.known_port().subscribe(&events);
        Ok(Self { device, events })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Those of its objects, and those of the port.
    pub fn async_events(&self) -> &EventQueue<AsyncEvent> {
        &self.events
    }

    pub(crate) fn owner(&self, tag: u64) -> Owner {
        Owner {
            events: self.events.clone(),
            tag,
        }
    }
}
