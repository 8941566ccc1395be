//! Opening and closing the device.

use std::ffi::{CStr, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use rustix::io::DupFlags;
use rxe_rs_provider as provider;
use rxe_rs_verbs_abi::verbs::*;

use super::leaks;
use super::library::Library;
use super::object::Objects;
use super::registration::ops_table;
use crate::boundary::{Call, Errno, INVALID, Result, enter, pointer, require};
use crate::shim::descriptors::{self, Descriptor};
use crate::{device, lock};

/// More than any release's `verbs_context`.
const VERBS_CONTEXT_ROOM: usize = 4096;
const DRIVER_ID_UNKNOWN: u32 = 0;

/// It lies right after the `ibv_context`.
pub struct Context {
    rust: Mutex<provider::Context>,
    device_index: usize,
    async_fd: RawFd,
    /// Closing the device destroys those that are left, as the kernel would.
    pub objects: Arc<Objects>,
    pub library: &'static Library,
    allocation: *mut c_void,
}

impl Context {
    /// A forked child may make new objects on its parent's context, and so gets its own behind it.
    pub fn rust(&self) -> Result<provider::Context> {
        let mut rust = lock(&self.rust);
        if rust.device().is_inherited() {
            *rust = device::all()?[self.device_index].create_context()?;
            if let Some(Descriptor::AsyncEvents(_)) = descriptors::get(self.async_fd) {
                // SAFETY: the descriptor is the context's own, and stays open.
                let mut ours = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(self.async_fd) });
                rustix::io::dup3(rust.async_events(), &mut ours, DupFlags::CLOEXEC)?;
                let _ = descriptors::list(
                    ManuallyDrop::into_inner(ours),
                    Descriptor::AsyncEvents(rust.clone()),
                )?
                .into_raw_fd();
            }
        }
        Ok(rust.clone())
    }

    pub unsafe fn of<'a>(context: *mut ibv_context) -> Result<&'a Self> {
        ensure!(!context.is_null(), INVALID, "the context is NULL")?;
        // SAFETY: the verbs contract.
        Ok(unsafe { &*context.add(1).cast() })
    }
}

pub unsafe extern "C" fn alloc_context(
    device: *mut ibv_device,
    command: c_int,
    _: *mut c_void,
) -> *mut c_void {
    // SAFETY: libibverbs hands over `command`. The allocation is zeroed, and has room for our
    // state. The `ibv_context` in it starts with the only copy of `device`.
    pointer(Call::ibv_open_device, || unsafe {
        let command = OwnedFd::from_raw_fd(command);
        let library = Library::get().map_err(|_| Errno::new(libc::ENODEV))?;
        let name = CStr::from_bytes_until_nul(&(*device).name).map_err(|_| INVALID)?;
        let (device_index, found) = device::find(device::name, name.to_bytes())?;
        let rust = found.create_context()?;
        let events = descriptors::share(
            rust.async_events().as_fd(),
            Descriptor::AsyncEvents(rust.clone()),
        )?;

        let size = VERBS_CONTEXT_ROOM + size_of::<Context>();
        let allocation = (library.init_and_alloc_context)(
            device,
            command.into_raw_fd(),
            size,
            0,
            DRIVER_ID_UNKNOWN,
        );
        require(!allocation.is_null(), Errno::new(libc::ENOMEM))?;
        let mut words = (0..VERBS_CONTEXT_ROOM / size_of::<usize>())
            .map(|index| allocation.cast::<*mut ibv_device>().add(index));
        let context = words
            .find(|word| word.read() == device)
            .ok_or(Errno::new(libc::EIO))?
            .cast::<ibv_context>();
        (*context).async_fd = events.into_raw_fd();
        (*context).num_comp_vectors = 1;
        let objects = Arc::default();
        leaks::watch(&objects);
        context.add(1).cast::<Context>().write(Context {
            rust: Mutex::new(rust),
            device_index,
            async_fd: (*context).async_fd,
            objects,
            library,
            allocation,
        });
        (library.set_ops)(allocation, ops_table(library.release).as_ptr());
        Ok(allocation)
    })
}

pub unsafe extern "C" fn free_context(context: *mut ibv_context) {
    // SAFETY: the verbs contract. Nothing uses the context or its objects after this.
    let _ = enter(|| unsafe {
        let state = ptr::read(Context::of(context)?);
        leaks::check_at_close(&state.objects);
        for (address, class) in mem::take(&mut *lock(&state.objects)) {
            (class.destroy)(address);
        }
        (state.library.uninit_context)(state.allocation);
        libc::free(state.allocation);
        Ok(())
    });
}
