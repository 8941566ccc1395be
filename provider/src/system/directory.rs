//! Where one user's processes keep the files that they share.

use std::env;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use super::socket::namespace_cookie;

/// Directories that only this user can write. In a user namespace, or on purpose, another user
/// may own one of our name, so there are spare names.
pub fn private_directories() -> impl Iterator<Item = PathBuf> {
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

/// Names the network namespace. An inode is soon used again, and a cookie needs Linux 5.14.
pub fn namespace_name() -> String {
    let inode = rustix::fs::stat("/proc/thread-self/ns/net").map_or(0, |status| status.st_ino);
    format!("{inode}.{}", namespace_cookie().unwrap_or(0))
}
