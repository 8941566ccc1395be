//! The one command that libibverbs writes to the kernel without asking its provider.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::{AsFd, IntoRawFd};
use std::ptr;
use std::sync::Arc;

use rxe_rs_provider::CompletionChannel;
use rxe_rs_verbs_abi::uverbs::*;

use super::descriptors::{self, Descriptor};
use crate::boundary::{INVALID, Result, UNSUPPORTED, argument, require};

/// # Safety
/// `command` must have `len` bytes, and any response address in it must be valid to write.
pub unsafe fn execute(command: *const c_void, len: usize) -> Result<()> {
    #[repr(C)]
    struct Command(ib_uverbs_cmd_hdr, ib_uverbs_create_comp_channel);
    require(!command.is_null() && len >= size_of::<Command>(), INVALID)?;
    // SAFETY: the caller's.
    let Command(header, body) = unsafe { command.cast::<Command>().read_unaligned() };
    require(
        header.command == IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL,
        UNSUPPORTED,
    )?;
    // SAFETY: the caller's.
    let response = unsafe { argument(ptr::with_exposed_provenance_mut(body.response as usize))? };
    let channel = Arc::new(CompletionChannel::new()?);
    let fd = descriptors::share(
        channel.events().as_fd(),
        Descriptor::CompletionEvents(channel.clone()),
    )?;
    *response = ib_uverbs_create_comp_channel_resp {
        fd: fd.into_raw_fd() as u32,
    };
    Ok(())
}
