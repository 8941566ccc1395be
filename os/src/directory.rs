//! Where one user's processes keep the files that they share.

use std::env;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::socket::namespace_cookie;

/// Names the directory of the cluster that a process is in.
pub const CLUSTER_VARIABLE: &str = "RXE_RS_CLUSTER";

/// Directories that only this user can write. In a cluster the first ends with the cluster.
pub fn private_directories() -> impl Iterator<Item = PathBuf> {
    private_below(env::var_os(CLUSTER_VARIABLE).map(PathBuf::from)).chain(lasting_directories())
}

/// Those that are the same inside a cluster and outside.
pub fn lasting_directories() -> impl Iterator<Item = PathBuf> {
    let runtime = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    private_below((runtime.into_iter()).chain([env::temp_dir(), "/dev/shm".into()]))
}

/// In a user namespace, or on purpose, another user may own one of our name, so there are spare names.
fn private_below(parents: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let names = (parents.into_iter())
        .filter(|parent| parent.is_absolute())
        .filter_map(|parent| parent.canonicalize().ok())
        .filter(move |parent| parent.ancestors().all(|above| protects_entries(above, uid)))
        .flat_map(move |parent| {
            (0..16).map(move |spare| parent.join(format!("rxe-rs-{uid}-{spare}")))
        });
    names.filter(move |directory| {
        let _ = DirBuilder::new().mode(0o700).create(directory);
        fs::symlink_metadata(directory)
            .is_ok_and(|found| found.is_dir() && found.uid() == uid && found.mode() & 0o077 == 0)
    })
}

/// Whether no other user can replace what we keep in `directory`. In a user namespace root has
/// another number, which is that of the owner of `/`.
fn protects_entries(directory: &Path, uid: u32) -> bool {
    let (Ok(found), Ok(top)) = (fs::metadata(directory), fs::metadata("/")) else {
        return false;
    };
    let is_open = found.mode() & (libc::S_IWGRP | libc::S_IWOTH) != 0;
    [0, uid, top.uid()].contains(&found.uid()) && (!is_open || found.mode() & libc::S_ISVTX != 0)
}

/// Names the network namespace. An inode is soon used again, and a cookie needs Linux 5.14.
pub fn namespace_name() -> String {
    let inode = rustix::fs::stat("/proc/thread-self/ns/net").map_or(0, |status| status.st_ino);
    format!("{inode}.{}", namespace_cookie().unwrap_or(0))
}
