//! Which paths are ours, and what opening or looking at each one finds.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, OFlags};

use super::{sysfs, tree, ucma, umad, uverbs};
use crate::boundary::{Errno, INVALID, Result, require};
use crate::device;
use crate::verbs::registration;

/// Holds a redirected path on the stack, as nothing may need dropping in an interposed call.
pub type PathBuffer = MaybeUninit<[u8; 512]>;

/// The quick test that every path of the program passes through.
#[inline]
pub fn may_be_ours(path: &[u8]) -> bool {
    path.starts_with(b"/sys/class/infiniband")
        || path.starts_with(b"/dev/infiniband/")
        || path.starts_with(b"/sys/class/misc/rdma_cm/")
}

enum Place<'a> {
    Node,
    CmNode,
    MadNode(usize),
    /// A directory that lists our entry beside the kernel's.
    Class(&'a Path),
    /// Relative to `/sys`.
    Attribute(&'a Path),
}

fn classify(path: &str) -> Option<Place<'_>> {
    let path = Path::new(path);
    if !is_device_present() {
        return None;
    }
    if let Ok(node) = path.strip_prefix("/dev/infiniband") {
        let find = |kind| {
            device::all()
                .ok()?
                .index_of_node(kind, node.as_os_str().as_bytes())
        };
        return (find(device::verbs_node).map(|_| Place::Node))
            .or_else(|| find(device::mad_node).map(Place::MadNode))
            .or((node == Path::new("rdma_cm")).then_some(Place::CmNode));
    }
    let relative = path.strip_prefix("/sys").ok()?;
    let classes = [sysfs::DEVICES, sysfs::VERBS_NODES, sysfs::MAD_NODES];
    if classes.map(Path::new).contains(&relative) {
        return Some(Place::Class(relative));
    }
    sysfs::is_ours(relative, &device::all().ok()?).then_some(Place::Attribute(relative))
}

/// Without a working device or a known libibverbs, the program sees the kernel's files alone.
pub fn is_device_present() -> bool {
    device::all().is_ok() && registration::register()
}

/// The path to use in place of `path`, if there is one.
pub fn redirect(path: &str, buffer: &mut PathBuffer) -> Result<Option<*const c_char>> {
    let target: PathBuf = match classify(path) {
        None => return Ok(None),
        Some(Place::Node | Place::CmNode | Place::MadNode(_)) => uverbs::STAND_IN_NODE.into(),
        Some(Place::Class(class)) => tree::merged_with_kernel(class)?,
        Some(Place::Attribute(relative)) => tree::get()?.root.join(relative),
    };
    let (target, buffer) = (target.as_os_str().as_bytes(), buffer.write([0; _]));
    require(target.len() < buffer.len(), Errno::new(libc::ENAMETOOLONG))?;
    buffer[..target.len()].copy_from_slice(target);
    Ok(Some(buffer.as_ptr().cast()))
}

/// Opens a node, or a file whose text depends on this process.
pub fn open(path: &str, flags: c_int) -> Result<Option<OwnedFd>> {
    let flags = OFlags::from_bits_retain(flags as u32);
    match classify(path) {
        Some(Place::Node) => uverbs::open(flags).map(Some),
        Some(Place::MadNode(device)) => umad::open(device, flags).map(Some),
        Some(Place::CmNode) => ucma::open(flags).map(Some),
        Some(Place::Attribute(relative)) => {
            require(
                !flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE),
                Errno::new(libc::EACCES),
            )?;
            let attributes = sysfs::attributes(
                &device::all()?,
                &tree::get()?.verbs_nodes,
                sysfs::is_counter(relative),
            );
            let Some((_, text)) = attributes.iter().find(|(name, _)| name == relative) else {
                return Ok(None);
            };
            let close_on_exec = if flags.contains(OFlags::CLOEXEC) {
                MemfdFlags::CLOEXEC
            } else {
                MemfdFlags::empty()
            };
            let file = rustix::fs::memfd_create("rxe-rs", close_on_exec)?;
            rustix::io::pwrite(&file, text.as_ref().ok_or(INVALID)?.as_bytes(), 0)?;
            Ok(Some(file))
        }
        _ => Ok(None),
    }
}
