//! Management datagrams: 256 bytes in a UD SEND between two QP1s.

pub mod cm;
mod field;
mod ip_header;

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::Qpn;
pub use ip_header::IpHeader;

pub const QP1: Qpn = Qpn::new(1);
pub const QKEY: u32 = 0x8001_0000;
pub const DATA_LEN: usize = 232;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Mad {
    pub base_version: u8,
    pub class: u8,
    pub class_version: u8,
    pub method: u8,
    pub status: U16,
    pub class_specific: U16,
    pub transaction: U64,
    pub attribute: U16,
    pub reserved: U16,
    pub modifier: U32,
    pub data: [u8; DATA_LEN],
}
