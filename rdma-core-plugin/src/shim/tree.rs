//! The real directories behind our part of sysfs, which `opendir` and `openat` need.
//!
//! One user's processes on one interface share them. Opening a file by its full path bypasses
//! them, and gives its text as it is now.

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
        let device = device::get()?;
        let namespace =
            rustix::fs::stat("/proc/thread-self/ns/net").map_or(0, |status| status.st_ino);
        let name = format!(
            "sysfs-{}-{namespace}-{}",
            env!("CARGO_PKG_VERSION"),
            device.port().netdev
        );
        let attributes = sysfs::attributes(&device);
        let mut roots = private_directories().map(|directory| directory.join(&name));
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

/// Writes what is missing or out of date. Each file appears whole, as others may be reading.
fn populate(root: &Path, attributes: &[sysfs::Attribute]) -> io::Result<()> {
    for (name, text) in attributes {
        let (path, text) = (
            root.join(name),
            text.as_deref()
                .filter(|_| !sysfs::is_live(name))
                .unwrap_or_default(),
        );
        if let Some(directory) = path
            .parent()
            .filter(|_| !fs::read(&path).is_ok_and(|found| found == text.as_bytes()))
        {
            fs::create_dir_all(directory)?;
            let mut file = tempfile::NamedTempFile::new_in(root)?;
            file.write_all(text.as_bytes())?;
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
