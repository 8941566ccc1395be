//! The devices of this process, and their names.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rxe_rs_provider::internal::{Call, tell_user};
use rxe_rs_provider::{Device, Settings};

use crate::boundary::{Errno, Result, is_privileged, require};
use crate::lock;

pub const PORT: u8 = 1;

static DEVICES: Mutex<Option<Result<Arc<[Device]>>>> = Mutex::new(None);
static HAS_FAULTS: AtomicBool = AtomicBool::new(false);

pub fn name(index: usize) -> String {
    match index {
        0 => "rxe-rs".into(),
        _ => format!("rxe-rs{index}"),
    }
}

/// The numbers are far above any that the kernel gives out.
pub fn verbs_node(index: usize) -> String {
    format!("uverbs{}", 4791 + index)
}

/// libibumad looks no higher than 63.
pub fn mad_node(index: usize) -> String {
    format!("umad{}", 63 - index)
}

/// Opens them the first time, and again in a forked child. A failure is reported once.
pub fn all() -> Result<Arc<[Device]>> {
    // Whoever starts a setuid program chooses its environment, and so our files.
    require(!is_privileged(), Errno::new(libc::ENODEV))?;
    let mut devices = lock(&DEVICES);
    devices.take_if(|all| {
        all.as_ref()
            .is_ok_and(|all| all.iter().any(Device::is_inherited))
    });
    let open = || {
        let opened = Settings::from_env().and_then(|settings| Device::open_all(&settings));
        let devices = opened
            .inspect_err(|error| tell_user(error))
            .map_err(|error| Errno::new(error.errno()))?;
        HAS_FAULTS.store(!devices[0].settings().faults.is_empty(), Relaxed);
        Ok(devices.into())
    };
    devices.get_or_insert_with(open).clone()
}

#[inline]
pub fn before_call(call: Call) -> Result<()> {
    match HAS_FAULTS.load(Relaxed) {
        true => Ok(all()?[0].before_call(call)?),
        false => Ok(()),
    }
}

/// The device whose name of this kind is `wanted`.
pub fn find(kind: fn(usize) -> String, wanted: &[u8]) -> Result<(usize, Device)> {
    let devices = all()?;
    let index = (0..devices.len()).find(|&index| kind(index).as_bytes() == wanted);
    let index = index.ok_or(Errno::new(libc::ENODEV))?;
    Ok((index, devices[index].clone()))
}

/// Programs exit right after their last completion, when the peer may still wait for its ACK or DREQ.
pub fn prepare_for_exit() {
    // A lock that is held now may never be let go: this could be a signal handler or a fork.
    let devices = DEVICES.try_lock().ok().and_then(|devices| devices.clone());
    if let Some(Ok(devices)) = devices {
        // The first has the CM, whose DREQs must follow every ACK.
        devices.iter().rev().for_each(Device::prepare_for_exit);
    }
}
