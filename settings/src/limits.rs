//! The most that one process's device holds.

use crate::error::Error;

pub use rxe_rs_transport::limits::*;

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
/// A work request names a GID by one byte.
pub const GID_TABLE: std::ops::RangeInclusive<usize> = 32..=256;
/// An ACK may take 4.096 µs times two to this power, as our process may have to wait for a core.
pub const ACK_DELAY: u8 = 14;

/// The limits that a user can lower to those of a NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    pub inline_bytes: u32,
    pub sges: u32,
    pub work_requests: u32,
    pub cq_entries: u32,
    pub reads: u8,
    /// Of the regions that a NIC would pin, in whole pages.
    pub locked_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            inline_bytes: INLINE_BYTES,
            sges: SGES,
            work_requests: WORK_REQUESTS,
            cq_entries: CQ_ENTRIES,
            reads: READS,
            locked_bytes: u64::MAX,
        }
    }
}

impl Limits {
    pub(crate) const SYNTAX: &str = "a list of inline=0..512, sge=1..32, queue-depth=1..16384, cq-depth=1..4194303, reads=1..128 or memlock=BYTES";

    /// Takes a list of `NAME=VALUE`.
    pub(crate) fn parse(list: &str) -> Option<Self> {
        list.split(',')
            .try_fold(Self::default(), |mut limits, item| {
                let (name, value) = item.split_once('=')?;
                let value: u64 = value.trim().parse().ok()?;
                let within = |least, most: u32| {
                    (least..=most.into())
                        .contains(&value)
                        .then_some(value as u32)
                };
                match name.trim().to_lowercase().as_str() {
                    "inline" => limits.inline_bytes = within(0, INLINE_BYTES)?,
                    "sge" => limits.sges = within(1, SGES)?,
                    "queue-depth" => limits.work_requests = within(1, WORK_REQUESTS)?,
                    "cq-depth" => limits.cq_entries = within(1, CQ_ENTRIES)?,
                    "reads" => limits.reads = within(1, READS.into())? as u8,
                    "memlock" => limits.locked_bytes = value,
                    _ => return None,
                }
                Some(limits)
            })
    }
}

pub fn check(what: &'static str, given: u32, least: u32, most: u32) -> Result<(), Error> {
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

pub fn check_room(what: &'static str, existing: usize, most: u32) -> Result<(), Error> {
    match existing < most as usize {
        true => Ok(()),
        false => Err(Error::TooMany { what, most }),
    }
}
