//! The replaced functions that walk directories with calls inside libc, which we cannot see.
//!
//! `glob` can be given our functions to call. `nftw` and `fts` walk the tree itself, from a path
//! that ends in the caller's, and the caller is shown only that end of each path.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_long, c_ushort, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::ptr;

use rustix::fs::OFlags;

use super::real::real;
use super::redirect::{PathBuffer, candidate, store};
use crate::boundary::{self, INVALID};
use crate::shim::files::access::{self, Intent};
use crate::shim::files::{tree, walk};

type Text = *const c_char;
type Opaque = *mut c_void;

/// Stands between the way into the tree and the caller's path, and leads nowhere.
const SEPARATOR: &str = "/.//./";

/// The path from which to walk the tree, if `path` is one of ours.
unsafe fn root_in_tree(path: Text) -> Option<PathBuf> {
    // SAFETY: the caller passes null or a C string.
    let (start, path) = unsafe { candidate(libc::AT_FDCWD, path)? };
    let in_tree = boundary::enter(|| {
        let found = access::redirect(start, path, false, Intent::Open(OFlags::RDONLY))?;
        let origin = found.and_then(|(_, entry)| entry.and(walk::origin(start, path)));
        let mut root = tree::get()?.stand_in(&origin.ok_or(INVALID)?);
        root.as_mut_os_string().push(SEPARATOR);
        root.as_mut_os_string().push(OsStr::from_bytes(path));
        Ok(root)
    });
    in_tree.ok()
}

/// How many bytes [`root_in_tree`] has put before the caller's path.
unsafe fn hidden_len(path: Text) -> usize {
    let find = || {
        // SAFETY: the caller passes a C string.
        let path = unsafe { CStr::from_ptr(path) }.to_bytes();
        let root = tree::get_if_made()?.root.as_os_str().as_bytes();
        let mut windows = path.strip_prefix(root)?.windows(SEPARATOR.len());
        let at = windows.position(|window| window == SEPARATOR.as_bytes())?;
        Some(root.len() + at + SEPARATOR.len())
    };
    find().unwrap_or(0)
}

/// A `struct FTW`.
#[repr(C)]
struct Position {
    base: c_int,
    level: c_int,
}

/// `ftw`'s visitor has no use for the last argument, and so may be called as `nftw`'s is.
type Visitor = unsafe extern "C-unwind" fn(Text, Opaque, c_int, *mut Position) -> c_int;

thread_local! {
    /// The visitor of this thread's innermost walk of the tree, and whether it gets a position.
    static VISITOR: Cell<Option<(Visitor, bool)>> = const { Cell::new(None) };
}

unsafe extern "C-unwind" fn visit(
    path: Text,
    status: Opaque,
    kind: c_int,
    at: *mut Position,
) -> c_int {
    let walk @ Some((visitor, has_position)) = VISITOR.get() else {
        return -1;
    };
    // SAFETY: the arguments are libc's, for the caller's visitor.
    let result = unsafe {
        let hidden = hidden_len(path);
        let mut shown = has_position.then(|| Position {
            base: ((*at).base - hidden as c_int).max(0),
            level: (*at).level,
        });
        let shown = shown.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
        visitor(path.add(hidden), status, kind, shown)
    };
    // The visitor may have made a walk of its own.
    VISITOR.set(walk);
    result
}

macro_rules! visiting {
    ($($name:ident $(@ $version:literal)? ($($flags:ident: $type:ty)?)),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(path: Text, visitor: Visitor, descriptors: c_int $(, $flags: $type)?) -> c_int {
            let mut buffer = PathBuffer::uninit();
            // SAFETY: the arguments are the caller's, for a function of this type.
            unsafe {
                let root = root_in_tree(path).and_then(|root| store(&root, &mut buffer).ok());
                let (path, visitor) = root.map_or((path, visitor), |root| {
                    VISITOR.set(Some((visitor, !stringify!($($flags)?).is_empty())));
                    (root, visit)
                });
                real!($name $(@ $version)?: fn(Text, Visitor, c_int $(, $type)?) -> c_int)(path, visitor, descriptors $(, $flags)?)
            }
        }
    )*};
}

visiting!(ftw(), ftw64(), nftw @ c"GLIBC_2.3.3"(flags: c_int), nftw64 @ c"GLIBC_2.3.3"(flags: c_int));

/// The start of an `FTS`.
#[repr(C)]
struct Traversal {
    current: *mut Visit,
    _children_to_device: [usize; 3],
    /// The one buffer that holds every entry's path.
    path: *mut c_char,
}

/// The start of an `FTSENT`.
#[repr(C)]
struct Visit {
    _cycle_to_pointer: [c_long; 5],
    access_path: *mut c_char,
    path: *mut c_char,
    _errno_and_descriptor: [c_int; 2],
    path_len: c_ushort,
    _inode_and_device: [u64; 2],
    _links: libc::nlink_t,
    _level: c_ushort,
    kind: c_ushort,
}

/// The kind of the entry that is current before the first read, when there is no path yet.
const FTS_INIT: c_ushort = 9;

/// Makes the current entry show the caller's path, or the whole one that libc needs to go on.
unsafe fn show(traversal: *mut Traversal, is_for_caller: bool) {
    // SAFETY: the caller passes an open traversal. Once it has been read, its buffer holds a path
    // and its current entry points there.
    unsafe {
        let visit =
            (walk::is_inside() && !traversal.is_null()).then(|| (*traversal).current.as_mut());
        let Some(visit) = visit.flatten().filter(|visit| visit.kind != FTS_INIT) else {
            return;
        };
        let whole = (*traversal).path;
        let hidden = hidden_len(whole);
        let (from, to, change) = match is_for_caller {
            true => (whole, whole.add(hidden), -(hidden as i16)),
            false => (whole.add(hidden), whole, hidden as i16),
        };
        if hidden != 0 && visit.path == from {
            visit.path = to;
            visit.path_len = visit.path_len.wrapping_add_signed(change);
            if visit.access_path == from {
                visit.access_path = to;
            }
        }
    }
}

macro_rules! traversing {
    ($($open:ident, $read:ident, $children:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $open(paths: *const Text, options: c_int, order: Opaque) -> Opaque {
            // SAFETY: the arguments are the caller's, so `paths` ends in null. libc copies each one,
            // and reaches no cancellation point that would skip dropping ours.
            unsafe {
                let given = (0..).map(|index| *paths.add(index)).take_while(|path| !path.is_null());
                let moved = |path| CString::new(root_in_tree(path)?.into_os_string().into_vec()).ok();
                let roots = Vec::from_iter(given.map(|path| (path, moved(path))));
                let paths = roots.iter().map(|(path, moved)| moved.as_deref().map_or(*path, CStr::as_ptr));
                let paths = Vec::from_iter(paths.chain([ptr::null()]));
                real!($open: fn(*const Text, c_int, Opaque) -> Opaque)(paths.as_ptr(), options, order)
            }
        }
        traversing!(@step $read());
        traversing!(@step $children(options: c_int));
    )*};
    (@step $name:ident($($option:ident: $type:ty)?)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(traversal: *mut Traversal $(, $option: $type)?) -> Opaque {
            // SAFETY: the arguments are the caller's, for a function of this type.
            unsafe {
                show(traversal, false);
                let result = real!($name: fn(*mut Traversal $(, $type)?) -> Opaque)(traversal $(, $option)?);
                show(traversal, true);
                result
            }
        }
    };
}

traversing! {
    fts_open, fts_read, fts_children;
    fts64_open, fts64_read, fts64_children;
}

/// A `glob_t`.
#[repr(C)]
struct Matches {
    _count_to_offset: [usize; 3],
    flags: c_int,
    /// `closedir`, `readdir`, `opendir`, `lstat` and `stat`.
    functions: [*const (); 5],
}

macro_rules! matching {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(pattern: Text, flags: c_int, on_error: Opaque, matches: *mut Matches) -> c_int {
            // SAFETY: the arguments are the caller's, for a function of this type. The libc
            // functions have the types that `glob` expects, and three of them lead to ours.
            unsafe {
                if flags & libc::GLOB_ALTDIRFUNC != 0 {
                    // The caller's functions see our paths already. One that was built before glibc
                    // 2.27 has given no `lstat`, and only the old `glob` is safe for it.
                    let old = real!($name @ c"GLIBC_2.2.5" @ c"GLIBC_2.17": fn(Text, c_int, Opaque, *mut Matches) -> c_int);
                    return old(pattern, flags, on_error, matches);
                }
                let glob = real!($name @ c"GLIBC_2.27": fn(Text, c_int, Opaque, *mut Matches) -> c_int);
                if matches.is_null() || candidate(libc::AT_FDCWD, pattern).is_none() {
                    return glob(pattern, flags, on_error, matches);
                }
                (*matches).functions = [libc::closedir as _, libc::readdir as _, libc::opendir as _, libc::lstat as _, libc::stat as _];
                let result = glob(pattern, flags | libc::GLOB_ALTDIRFUNC, on_error, matches);
                if result == 0 {
                    (*matches).flags &= !libc::GLOB_ALTDIRFUNC;
                }
                result
            }
        }
    )*};
}

matching!(glob, glob64);
