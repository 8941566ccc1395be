//! Opens the file behind another process's mapping, if that file is kept in memory.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{fstatfs, major, minor};

use crate::mappings::{Mapping, OURSELVES};

/// A memfd and POSIX shared memory are files of tmpfs too.
const FILE_SYSTEMS: [libc::c_long; 2] = [libc::TMPFS_MAGIC, libc::HUGETLBFS_MAGIC];

/// The caller must hold off cancellation until it has closed the file.
pub(crate) fn reopen(process: u32, mapping: &Mapping, is_writable: bool) -> Option<File> {
    // Even a look at a file of a network file system may hang.
    if mapping.writes_to_disk_in(process) || is_locked_by_us(mapping) {
        return None;
    }
    let (start, end) = (mapping.range.start, mapping.range.end);
    // Only root may use the first path, and the second fails once the file has lost its name.
    let paths = [
        format!("/proc/{process}/map_files/{start:x}-{end:x}"),
        format!("/proc/{process}/root{}", mapping.name),
    ];
    let descriptors = descriptors_of(&process.to_string(), mapping);
    let mut paths = paths.into_iter().map(PathBuf::from).chain(descriptors);
    let handle = paths.find_map(|path| handle_to(&path, mapping))?;
    let mut options = File::options();
    // Without this flag, a lease on the file would make the call wait for the lease's holder.
    (options.read(true).write(is_writable)).custom_flags(libc::O_NONBLOCK);
    let path = format!("/proc/{OURSELVES}/fd/{}", handle.as_raw_fd());
    options.open(path).ok()
}

/// Takes hold of what is at the path, if that is the mapping's file. It opens nothing, because the
/// path may name a device or a FIFO by now, and opening one has effects.
fn handle_to(path: &Path, mapping: &Mapping) -> Option<File> {
    let mut options = File::options();
    let handle = (options.read(true).custom_flags(libc::O_PATH).open(path)).ok()?;
    let found = handle.metadata().ok()?;
    let is_it = found.is_file()
        && mapping.file() == ((major(found.dev()), minor(found.dev())), found.ino())
        && fstatfs(&handle).is_ok_and(|it| FILE_SYSTEMS.contains(&it.f_type));
    is_it.then_some(handle)
}

/// The paths of a process's descriptors whose files have the mapping's name.
fn descriptors_of<'a>(
    process: &str,
    mapping: &'a Mapping,
) -> impl Iterator<Item = PathBuf> + use<'a> {
    let entries = fs::read_dir(format!("/proc/{process}/fd")).into_iter();
    let paths = entries.flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| fs::read_link(path).is_ok_and(|name| name == Path::new(&mapping.name)))
}

/// Whether the program holds a record lock on the file, which it would lose when we close ours.
fn is_locked_by_us(mapping: &Mapping) -> bool {
    descriptors_of(OURSELVES, mapping).any(|path| {
        let number = path.file_name().unwrap_or_default().display();
        fs::read_to_string(format!("/proc/{OURSELVES}/fdinfo/{number}"))
            .is_ok_and(|details| details.contains("POSIX"))
    })
}
