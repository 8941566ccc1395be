//! A checked view over a received packet.

use zerocopy::{FromBytes, IntoBytes};

use crate::{Bth, Extension, Mtu, Opcode, icrc};

/// Why some bytes are not a RoCEv2 packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("{0} bytes are too few for the packet's headers")]
    Truncated(usize),
    #[error("opcode {0:#04x} is not defined")]
    Opcode(u8),
    #[error("transport version {0} is not 0")]
    Version(u8),
    #[error("a padded payload of {0} bytes does not suit the opcode")]
    PayloadLength(usize),
}

/// A packet whose lengths agree with its opcode. [`icrc::verify`] checks its contents.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub opcode: Opcode,
    pub bth: &'a Bth,
    extensions: &'a [u8],
    /// Without the pad.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Parses a UDP payload, from the BTH to the ICRC.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let truncated = Malformed::Truncated(bytes.len());
        let (body, _) = bytes.split_last_chunk::<{ icrc::LEN }>().ok_or(truncated)?;
        let (bth, rest) = Bth::ref_from_prefix(body).map_err(|_| truncated)?;
        let byte = bth.opcode_byte();
        let opcode = Opcode::from_byte(byte).ok_or(Malformed::Opcode(byte))?;
        if bth.version() != 0 {
            return Err(Malformed::Version(bth.version()));
        }
        let (extensions, padded) = rest
            .split_at_checked(opcode.extensions.wire_len())
            .ok_or(truncated)?;
        let most = usize::from(opcode.operation.has_payload()) * Mtu::M4096.bytes();
        if padded.len() % 4 != 0 || !(bth.pad()..=most).contains(&padded.len()) {
            return Err(Malformed::PayloadLength(padded.len()));
        }
        Ok(Self {
            opcode,
            bth,
            extensions,
            payload: &padded[..padded.len() - bth.pad()],
        })
    }

    /// The length of the whole UDP payload.
    pub fn wire_len(&self) -> usize {
        Bth::LEN + self.extensions.len() + self.payload.len().next_multiple_of(4) + icrc::LEN
    }

    /// Its bytes up to the pad.
    pub fn parts(&self) -> [&'a [u8]; 3] {
        [self.bth.as_bytes(), self.extensions, self.payload]
    }

    /// The extension header `H`, if the opcode has it.
    #[inline]
    pub fn get<H: Extension>(&self) -> Option<&'a H> {
        let offset = self.opcode.extensions.offset_of::<H>()?;
        Some(H::ref_from_prefix(&self.extensions[offset..]).ok()?.0)
    }
}
