//! The real directories behind our part of sysfs, which `opendir` and `openat` need.
//!
//! One user's processes share them. A file whose text varies is empty there, and made on opening.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{Dir, Mode, OFlags};
use rxe_rs_provider::tell_user;

use super::sysfs;
use crate::boundary::{Errno, Result};
use crate::device;

pub fn root() -> Result<&'static Path> {
    static ROOT: OnceLock<Result<PathBuf>> = OnceLock::new();
    let root = ROOT.get_or_init(|| {
        let attributes = sysfs::attributes(&device::get()?);
        let mut roots = private_directories()
            .map(|directory| directory.join(concat!("sysfs-", env!("CARGO_PKG_VERSION"))));
        roots
            .find(|root| populate(root, &attributes).is_ok())
            .ok_or_else(|| {
                tell_user("found no directory to write the device's files in: set TMPDIR to one");
                Errno(libc::EROFS)
            })
    });
    root.as_deref().map_err(|errno| *errno)
}

/// Directories that only this user can write. In a user namespace, or on purpose, another user
/// may own one of our name, so there are spare names.
fn private_directories() -> impl Iterator<Item = PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let parents = env::var_os("XDG_RUNTIME_DIR")
        .map(PathBuf::from)
        .into_iter()
        .chain([env::temp_dir(), "/dev/shm".into()]);
    let names = parents
        .filter(|parent| parent.is_absolute())
        .flat_map(move |parent| {
            (0..16).map(move |spare| parent.join(format!("rxe-rs-{uid}-{spare}")))
        });
    names.filter(move |directory| {
        let _ = DirBuilder::new().mode(0o700).create(directory);
        fs::symlink_metadata(directory)
            .is_ok_and(|found| found.is_dir() && found.uid() == uid && found.mode() & 0o077 == 0)
    })
}

/// Adds what is missing. Each file appears whole, as other processes may be reading.
fn populate(root: &Path, attributes: &[sysfs::Attribute]) -> io::Result<()> {
    let constant = sysfs::constant_attributes();
    for attribute @ (name, text) in attributes {
        let path = root.join(name);
        if let Some(directory) = path.parent().filter(|_| !path.exists()) {
            fs::create_dir_all(directory)?;
            let mut file = tempfile::NamedTempFile::new_in(root)?;
            if let Some(text) = text.as_ref().filter(|_| constant.contains(attribute)) {
                file.write_all(text.as_bytes())?;
            }
            file.persist(&path)?;
        }
    }
    Ok(())
}

/// Our copy of a class directory, with a link to each of the kernel's entries.
pub fn merged_with_kernel(class: &Path) -> Result<PathBuf> {
    let (ours, kernels) = (root()?.join(class), Path::new("/sys").join(class));
    for link in fs::read_dir(&ours)?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| !path.exists())
    {
        let _ = fs::remove_file(link);
    }
    // libc's functions would lead back here.
    if let Ok(entries) =
        rustix::fs::open(&kernels, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .and_then(Dir::new)
    {
        for entry in entries.flatten() {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let _ = symlink(kernels.join(name), ours.join(name));
        }
    }
    Ok(ours)
}
