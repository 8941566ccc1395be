//! A command's bytes, and the program's memory that it points to.

#![allow(unsafe_code)]

use std::ptr;

use rxe_rs_verbs_abi::ucma::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Channel, commands, events};
use crate::boundary::{Errno, INVALID, Result, require};

/// Made only by [`execute`], whose caller vouches for the addresses in it.
pub struct Request<'a> {
    pub command: u32,
    body: &'a [u8],
    response_len: usize,
}

/// Returns false if the command asks for an event, and must wait for one.
///
/// # Safety
/// Each address in the command must be valid for the length that goes with it.
pub unsafe fn execute(channel: &Channel, bytes: &[u8], has_count: bool) -> Result<bool> {
    let (header, rest) = rdma_ucm_cmd_hdr::read_from_prefix(bytes).map_err(|_| INVALID)?;
    let body = rest.get(..header.r#in.into()).ok_or(INVALID)?;
    let request = Request {
        command: header.cmd,
        body,
        response_len: header.out.into(),
    };
    if channel.0.device().is_inherited() {
        return Err(rxe_rs_provider::Error::Forked.into());
    }
    if request.command != RDMA_USER_CM_CMD_GET_EVENT {
        return commands::run(channel, &request).map(|()| true);
    }
    let rdma_ucm_get_event { response } = request.body()?;
    request.check_response(
        response,
        std::mem::offset_of!(rdma_ucm_event_resp, reserved),
    )?;
    let Some(event) = has_count.then(|| events::claim(channel)).flatten() else {
        return Ok(false);
    };
    request.respond(response, &event).map(|()| true)
}

impl Request<'_> {
    pub fn body<T: FromBytes>(&self) -> Result<T> {
        T::read_from_prefix(self.body)
            .map(|(body, _)| body)
            .map_err(|_| INVALID)
    }

    /// For a command that must not be carried out if it cannot be answered.
    pub fn check_response(&self, address: u64, least: usize) -> Result<()> {
        require(address != 0, Errno::new(libc::EFAULT))?;
        require(self.response_len >= least, Errno::new(libc::ENOSPC))
    }

    /// An older library has room for only the start of a response.
    pub fn respond<T: IntoBytes + Immutable>(&self, address: u64, response: &T) -> Result<()> {
        self.check_response(address, size_of::<u32>())?;
        let len = self.response_len.min(size_of::<T>());
        // SAFETY: the command gave this address and at least this length.
        unsafe {
            ptr::copy_nonoverlapping(
                response.as_bytes().as_ptr(),
                ptr::with_exposed_provenance_mut(address as usize),
                len,
            )
        };
        Ok(())
    }

    pub fn option<T: FromBytes>(&self) -> Result<T> {
        let rdma_ucm_set_option { optval, optlen, .. } = self.body()?;
        require(optval != 0 && optlen as usize == size_of::<T>(), INVALID)?;
        // SAFETY: the command gave this address and length, and any bytes are a `T`.
        Ok(unsafe { ptr::with_exposed_provenance::<T>(optval as usize).read_unaligned() })
    }
}
