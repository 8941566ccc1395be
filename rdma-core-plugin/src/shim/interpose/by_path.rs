//! The replaced functions that need nothing but another path.

use std::ffi::{c_char, c_int, c_long, c_uint, c_void};
use std::{io, ptr};

use libc::{AT_FDCWD, dev_t, gid_t, mode_t, off_t, uid_t};
use rustix::fs::OFlags;

use super::real::real;
use super::redirect::{PathBuffer, redirect};
use crate::shim::files::access::Intent;

type Text = *const c_char;
type Opaque = *mut c_void;
/// Whether a link at the end is followed, and what is wanted there.
type Use = (bool, Intent);

const DESCRIBE: Use = (true, Intent::Describe);
const DESCRIBE_LINK: Use = (false, Intent::Describe);
const DESCRIBE_FILE_SYSTEM: Use = (true, Intent::DescribeFileSystem);
const LIST: Use = (true, Intent::Open(OFlags::RDONLY));
const CREATE: Use = (false, Intent::Create);
const CREATE_UNIQUE: Use = (false, Intent::CreateUnique);
const REMOVE: Use = (false, Intent::Remove);
const ALTER: Use = (true, Intent::Alter);
const ALTER_LINK: Use = (false, Intent::Alter);

fn unless(flags: c_int, no_follow: c_int, (_, intent): Use) -> Use {
    (flags & no_follow == 0, intent)
}

fn at(flags: c_int, wanted: Use) -> Use {
    unless(flags, libc::AT_SYMLINK_NOFOLLOW, wanted)
}

fn check(mode: c_int) -> Use {
    match mode & libc::W_OK {
        0 => DESCRIBE,
        _ => (true, Intent::Write),
    }
}

fn open_later(flags: c_int) -> Use {
    let intent = Intent::OpenLater(OFlags::from_bits_retain(flags as u32));
    (flags & libc::O_NOFOLLOW == 0, intent)
}

fn errno() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

/// After the type and the value of a failure, each row gives the functions' names, their arguments,
/// and for each path the directory that it starts from and its [`Use`].
macro_rules! redirected {
    ($result:ty = $failure:expr; $($($name:ident)|+: $arguments:tt $paths:tt;)*) => {
        $($(redirected!(@one $result, $failure, $name $arguments $paths);)+)*
    };
    (@one $result:ty, $failure:expr, $name:ident($($argument:ident: $type:ty),*) [$($path:ident $(in $start:ident)?: $use:expr),+]) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the arguments are the caller's, for a function of this type.
            unsafe {
                $(
                    let (start, mut buffer) = ([$($start,)? AT_FDCWD][0], PathBuffer::uninit());
                    let Some(target) = redirect((start, $path), $use, &mut buffer) else { return $failure };
                    let $path = target.path;
                )+
                real!($name: fn($($type),*) -> $result)($($argument),*)
            }
        }
    };
}

redirected! { c_int = -1;
    stat | stat64: (path: Text, status: Opaque) [path: DESCRIBE];
    lstat | lstat64: (path: Text, status: Opaque) [path: DESCRIBE_LINK];
    __xstat | __xstat64: (version: c_int, path: Text, status: Opaque) [path: DESCRIBE];
    __lxstat | __lxstat64: (version: c_int, path: Text, status: Opaque) [path: DESCRIBE_LINK];
    fstatat | fstatat64: (fd: c_int, path: Text, status: Opaque, flags: c_int) [path in fd: at(flags, DESCRIBE)];
    __fxstatat | __fxstatat64: (version: c_int, fd: c_int, path: Text, status: Opaque, flags: c_int) [path in fd: at(flags, DESCRIBE)];
    statx: (fd: c_int, path: Text, flags: c_int, mask: c_uint, status: Opaque) [path in fd: at(flags, DESCRIBE)];
    statfs | statfs64 | __statfs | statvfs | statvfs64: (path: Text, status: Opaque) [path: DESCRIBE_FILE_SYSTEM];
    access | eaccess | euidaccess: (path: Text, mode: c_int) [path: check(mode)];
    faccessat: (fd: c_int, path: Text, mode: c_int, flags: c_int) [path in fd: at(flags, check(mode))];
    ftok: (path: Text, project: c_int) [path: DESCRIBE];
    inotify_add_watch: (queue: c_int, path: Text, mask: u32) [path: unless(mask as c_int, libc::IN_DONT_FOLLOW as c_int, DESCRIBE)];
    fanotify_mark: (queue: c_int, flags: c_uint, mask: u64, fd: c_int, path: Text) [path in fd: unless(flags as c_int, libc::FAN_MARK_DONT_FOLLOW as c_int, DESCRIBE)];
    name_to_handle_at: (fd: c_int, path: Text, handle: Opaque, mount: Opaque, flags: c_int) [path in fd: (flags & libc::AT_SYMLINK_FOLLOW != 0, Intent::Describe)];

    chdir: (path: Text) [path: LIST];
    scandir | scandir64: (path: Text, list: Opaque, filter: Opaque, order: Opaque) [path: LIST];
    scandirat | scandirat64: (fd: c_int, path: Text, list: Opaque, filter: Opaque, order: Opaque) [path in fd: LIST];

    mkdir | mkfifo: (path: Text, mode: mode_t) [path: CREATE];
    mkdirat | mkfifoat: (fd: c_int, path: Text, mode: mode_t) [path in fd: CREATE];
    mknod: (path: Text, mode: mode_t, number: dev_t) [path: CREATE];
    mknodat: (fd: c_int, path: Text, mode: mode_t, number: dev_t) [path in fd: CREATE];
    __xmknod: (version: c_int, path: Text, mode: mode_t, number: Opaque) [path: CREATE];
    __xmknodat: (version: c_int, fd: c_int, path: Text, mode: mode_t, number: Opaque) [path in fd: CREATE];
    mkstemp | mkstemp64: (path: Text) [path: CREATE_UNIQUE];
    mkostemp | mkostemp64 | mkstemps | mkstemps64: (path: Text, option: c_int) [path: CREATE_UNIQUE];
    mkostemps | mkostemps64: (path: Text, suffix: c_int, flags: c_int) [path: CREATE_UNIQUE];
    symlink: (text: Text, path: Text) [path: CREATE];
    symlinkat: (text: Text, fd: c_int, path: Text) [path in fd: CREATE];
    link: (old: Text, new: Text) [old: ALTER_LINK, new: CREATE];
    linkat: (old_fd: c_int, old: Text, new_fd: c_int, new: Text, flags: c_int) [old in old_fd: (flags & libc::AT_SYMLINK_FOLLOW != 0, Intent::Alter), new in new_fd: CREATE];

    unlink | rmdir | remove: (path: Text) [path: REMOVE];
    unlinkat: (fd: c_int, path: Text, flags: c_int) [path in fd: REMOVE];
    rename: (old: Text, new: Text) [old: REMOVE, new: (false, Intent::Replace)];
    renameat: (old_fd: c_int, old: Text, new_fd: c_int, new: Text) [old in old_fd: REMOVE, new in new_fd: (false, Intent::Replace)];
    renameat2: (old_fd: c_int, old: Text, new_fd: c_int, new: Text, flags: c_uint) [old in old_fd: REMOVE, new in new_fd: (false, Intent::Replace)];

    truncate | truncate64: (path: Text, len: off_t) [path: (true, Intent::Write)];
    chmod: (path: Text, mode: mode_t) [path: ALTER];
    lchmod: (path: Text, mode: mode_t) [path: ALTER_LINK];
    fchmodat: (fd: c_int, path: Text, mode: mode_t, flags: c_int) [path in fd: at(flags, ALTER)];
    chown: (path: Text, user: uid_t, group: gid_t) [path: ALTER];
    lchown: (path: Text, user: uid_t, group: gid_t) [path: ALTER_LINK];
    fchownat: (fd: c_int, path: Text, user: uid_t, group: gid_t, flags: c_int) [path in fd: at(flags, ALTER)];
    utime | utimes: (path: Text, times: Opaque) [path: ALTER];
    lutimes: (path: Text, times: Opaque) [path: ALTER_LINK];
    futimesat: (fd: c_int, path: Text, times: Opaque) [path in fd: ALTER];
    utimensat: (fd: c_int, path: Text, times: Opaque, flags: c_int) [path in fd: at(flags, ALTER)];
    setxattr: (path: Text, name: Text, value: Opaque, len: usize, flags: c_int) [path: ALTER];
    lsetxattr: (path: Text, name: Text, value: Opaque, len: usize, flags: c_int) [path: ALTER_LINK];
    removexattr: (path: Text, name: Text) [path: ALTER];
    lremovexattr: (path: Text, name: Text) [path: ALTER_LINK];
}

redirected! { c_long = -1;
    readlink: (path: Text, text: Opaque, len: usize) [path: DESCRIBE_LINK];
    __readlink_chk: (path: Text, text: Opaque, len: usize, room: usize) [path: DESCRIBE_LINK];
    readlinkat: (fd: c_int, path: Text, text: Opaque, len: usize) [path in fd: DESCRIBE_LINK];
    __readlinkat_chk: (fd: c_int, path: Text, text: Opaque, len: usize, room: usize) [path in fd: DESCRIBE_LINK];
    getxattr: (path: Text, name: Text, value: Opaque, len: usize) [path: DESCRIBE];
    lgetxattr: (path: Text, name: Text, value: Opaque, len: usize) [path: DESCRIBE_LINK];
    listxattr: (path: Text, names: Opaque, len: usize) [path: DESCRIBE];
    llistxattr: (path: Text, names: Opaque, len: usize) [path: DESCRIBE_LINK];
    pathconf: (path: Text, name: c_int) [path: DESCRIBE_FILE_SYSTEM];
}

redirected! { Opaque = ptr::null_mut();
    opendir: (path: Text) [path: LIST];
    mkdtemp: (path: Text) [path: CREATE_UNIQUE];
}

// Both copy the path, so it need not outlive the call.
redirected! { c_int = errno();
    posix_spawn_file_actions_addchdir_np: (actions: Opaque, path: Text) [path: LIST];
    posix_spawn_file_actions_addopen: (actions: Opaque, number: c_int, path: Text, flags: c_int, mode: mode_t) [path: open_later(flags)];
}
