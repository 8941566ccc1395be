//! The one device of this process.

use std::sync::Mutex;

use rxe_rs_provider::{Device, Settings};
use rxe_rs_verbs_abi::verbs::{IBV_PORT_CM_SUP, IBV_PORT_IP_BASED_GIDS};

use crate::boundary::{Errno, Result};
use crate::lock;

pub const NAME: &str = "rxe-rs";
/// The number is far above any that the kernel gives out.
pub const NODE: &str = "uverbs4791";
pub const PORT: u8 = 1;
pub const PORT_CAPABILITIES: u32 = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
/// No vendor has this OUI.
pub const VENDOR_ID: u32 = 0xff_ffff;

static DEVICE: Mutex<Option<Result<Device>>> = Mutex::new(None);

/// Opens it the first time, and again in a forked child. A failure is reported once.
pub fn get() -> Result<Device> {
    let mut device = lock(&DEVICE);
    device.take_if(|device| device.as_ref().is_ok_and(Device::is_inherited));
    device
        .get_or_insert_with(|| {
            Settings::from_env()
                .and_then(Device::open)
                .map_err(Errno::from)
        })
        .clone()
}

/// Programs exit right after their last completion, when the peer may still wait for its ACK or DREQ.
pub fn prepare_for_exit() {
    // A lock that is held now may never be let go: this could be a signal handler or a fork.
    let device = DEVICE.try_lock().ok().and_then(|device| device.clone());
    if let Some(Ok(device)) = device {
        device.prepare_for_exit();
    }
}
