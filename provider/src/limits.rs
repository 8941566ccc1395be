//! The most that one process's device holds.

pub use rxe_rs_transport::limits::*;

use crate::Error;

pub const QPS: u32 = 1 << 16;
pub const CQS: u32 = 1 << 16;
pub const SRQS: u32 = 1 << 16;
pub const PDS: u32 = 1 << 16;
pub const AHS: u32 = 1 << 18;
pub const MRS: u32 = 1 << 18;
pub const WINDOWS: u32 = 1 << 18;
pub const DEVICE_MEMORY: u32 = 1 << 20;
pub const CQ_ENTRIES: u32 = (1 << 22) - 1;
pub const CM_IDS: u32 = 1 << 16;
/// A listener's unread requests. Backlog 0 means this.
pub const BACKLOG: u32 = 1024;
pub const MULTICAST_GROUPS: u32 = 256;
pub const QPS_IN_A_GROUP: u32 = 256;
pub const GIDS: usize = 32;
/// An ACK may take 4.096 µs times two to this power, as our process may have to wait for a core.
pub const ACK_DELAY: u8 = 14;

pub(crate) fn check(what: &'static str, given: u32, least: u32, most: u32) -> Result<(), Error> {
    match (least..=most).contains(&given) {
        true => Ok(()),
        false => Err(Error::OutOfRange {
            what,
            given,
            least,
            most,
        }),
    }
}

pub(crate) fn check_room(what: &'static str, existing: usize, most: u32) -> Result<(), Error> {
    match existing < most as usize {
        true => Ok(()),
        false => Err(Error::TooMany { what, most }),
    }
}
