//! The real directories behind our part of sysfs, which `opendir` and `openat` need.
//!
//! One user's processes on one interface share them. Opening a file by its full path bypasses
//! them, and gives its text as it is now.

use std::ffi::OsStr;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{Dir, Mode, OFlags};
use rxe_rs_provider::Device;
use rxe_rs_provider::internal::{namespace_name, private_directories, tell_user};

use super::sysfs;
use crate::boundary::{Errno, Result};
use crate::device;

pub struct Tree {
    pub root: PathBuf,
    /// Each device's. libibverbs lists devices as the directory lists these, which decides.
    pub verbs_nodes: Vec<String>,
}

pub fn get() -> Result<&'static Tree> {
    static TREE: OnceLock<Result<Tree>> = OnceLock::new();
    let tree = TREE.get_or_init(|| {
        let devices = device::all()?;
        let mut netdevs = DefaultHasher::new();
        devices
            .iter()
            .for_each(|device| (device.name(), &device.port().netdev).hash(&mut netdevs));
        let name = format!(
            "sysfs-{}-{}-{:x}",
            env!("CARGO_PKG_VERSION"),
            namespace_name(),
            netdevs.finish()
        );
        private_directories()
            .find_map(|directory| plant(directory.join(&name), &devices).ok())
            .ok_or_else(|| {
                tell_user("found no directory to write the device's files in: set TMPDIR to one");
                Errno::new(libc::EROFS)
            })
    });
    tree.as_ref().map_err(Errno::clone)
}

fn plant(root: PathBuf, devices: &[Device]) -> io::Result<Tree> {
    let (class, nodes) = (
        root.join(sysfs::VERBS_NODES),
        (0..devices.len()).map(device::verbs_node),
    );
    nodes
        .clone()
        .try_for_each(|node| fs::create_dir_all(class.join(node)))?;
    let listed = fs::read_dir(class)?.flatten();
    let verbs_nodes: Vec<_> = listed
        .filter_map(|entry| nodes.clone().find(|node| entry.file_name() == **node))
        .collect();
    populate(&root, &sysfs::attributes(devices, &verbs_nodes, true))?;
    Ok(Tree { root, verbs_nodes })
}

/// Writes what is missing or out of date. Each file appears whole, as others may be reading.
fn populate(root: &Path, attributes: &[sysfs::Attribute]) -> io::Result<()> {
    for (name, text) in attributes {
        let (path, text) = (root.join(name), text.as_deref().unwrap_or_default());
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
    let (ours, kernels) = (get()?.root.join(class), Path::new("/sys").join(class));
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
