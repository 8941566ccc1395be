//! The host of a cluster that this process is on, which its lines and findings name.

use std::sync::OnceLock;

use crate::fork::NoFork;

/// The marks from this one up are of a cluster's hosts, in their order.
const FIRST_HOST_MARK: u8 = 0x80;

pub(super) struct Host {
    pub label: String,
    mark: u8,
}

pub(super) static HOST: OnceLock<Host> = OnceLock::new();

pub fn name_host(place: usize, name: &str) {
    let _no_fork = NoFork::begin();
    HOST.get_or_init(|| Host {
        label: format!("{name}: "),
        mark: FIRST_HOST_MARK | place as u8,
    });
}

/// The byte that a finding adds to the launcher's file.
pub(super) fn finding_mark() -> u8 {
    HOST.get().map_or(b'\n', |host| host.mark)
}

/// The place of the host whose finding has left this byte.
pub fn host_of_finding(mark: u8) -> Option<usize> {
    mark.checked_sub(FIRST_HOST_MARK).map(usize::from)
}
