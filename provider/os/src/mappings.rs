//! A process's mappings, as `/proc` lists them, and where ours keep out of the program's way.

use std::fmt::Display;
use std::ops::Range;
use std::{fs, io};

use procfs_core::process::MountInfo;

use crate::random::random;
use crate::thread::Uncancellable;

/// Our name in `/proc`. It is not `self`, which is empty once the first thread has exited.
pub(crate) const OURSELVES: &str = "thread-self";
/// These file systems do not track dirty pages, so Linux lets a device pin their files.
const MEMORY_FILE_SYSTEMS: [&str; 5] = ["tmpfs", "hugetlbfs", "devtmpfs", "ramfs", "sysfs"];

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub range: Range<usize>,
    pub is_shared: bool,
    pub(crate) is_readable: bool,
    pub(crate) is_writable: bool,
    /// The major and the minor number of the mapped file's file system.
    device: (u32, u32),
    inode: u64,
    /// Where in the file the mapping starts.
    pub(crate) offset: usize,
    /// The name is a path, a label such as `[heap]`, or empty.
    pub name: String,
}

impl Mapping {
    /// Lists our own mappings in the order of their addresses.
    pub fn list() -> io::Result<Vec<Self>> {
        Self::list_of(OURSELVES)
    }

    /// Lists the mappings of the process that has this name in `/proc`.
    pub fn list_of(process: impl Display) -> io::Result<Vec<Self>> {
        Ok(read(process, "maps")?
            .lines()
            .filter_map(Self::parse)
            .collect())
    }

    /// Returns one mapping that stands for all, for use where `/proc` cannot be read.
    pub(crate) fn everything() -> Self {
        Self {
            range: 0..usize::MAX,
            ..Self::default()
        }
    }

    /// procfs-core's `MemoryMaps` is not safe here: it takes every path that starts with `/SYSV` for
    /// a System V segment, and then panics if the path is short, or else fails the whole list.
    fn parse(line: &str) -> Option<Self> {
        let [range, rights, offset, device, inode, name] = *Vec::from_iter(line.splitn(6, ' '))
        else {
            return None;
        };
        let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
        let number = |text| usize::from_str_radix(text, 16).ok();
        Some(Self {
            range: number(start)?..number(end)?,
            is_shared: rights.ends_with('s'),
            is_readable: rights.contains('r'),
            is_writable: rights.contains('w'),
            device: (number(major)? as u32, number(minor)? as u32),
            inode: inode.parse().ok()?,
            offset: number(offset)?,
            name: name.trim_start().into(),
        })
    }

    /// The device and the inode of the mapped file.
    pub(crate) fn file(&self) -> ((u32, u32), u64) {
        (self.device, self.inode)
    }

    /// Whether the mapping has the name of a System V segment.
    pub fn is_segment(&self) -> bool {
        self.name.starts_with("/SYSV")
    }

    /// Whether both are parts of what was once one mapping of a file.
    pub fn continues(&self, first: &Self) -> bool {
        let origin = |it: &Self| (it.file(), it.range.start.wrapping_sub(it.offset));
        origin(self) == origin(first)
    }

    /// Whether what is written to the mapping goes on to a file that is kept outside memory.
    pub fn writes_to_disk(&self) -> bool {
        self.writes_to_disk_in(OURSELVES)
    }

    /// As [`Self::writes_to_disk`], for a mapping of a process that may have other mounts.
    pub(crate) fn writes_to_disk_in(&self, process: impl Display) -> bool {
        let (major, minor) = self.device;
        let is_mounted_disk = |line: &str| {
            MountInfo::from_line(line).is_ok_and(|mount| {
                mount.majmin == format!("{major}:{minor}")
                    && !MEMORY_FILE_SYSTEMS.contains(&&*mount.fs_type)
            })
        };
        // Btrfs, overlays and network file systems have the major number 0, as memory has.
        self.is_shared
            && (major != 0
                || read(process, "mountinfo").is_ok_and(|all| all.lines().any(is_mounted_disk)))
    }
}

/// Linux fills the holes that a program has left, which it may yet map over with `MAP_FIXED`. So we
/// ask for a place far below them, at the same offset into a huge page.
pub(crate) fn distant_place(from: usize) -> usize {
    const HUGE_PAGE: usize = 2 << 20;
    const PLACES: usize = 1 << 17;
    let distance = (PLACES + random() as usize % PLACES) * HUGE_PAGE;
    let libraries = distant_place as *const () as usize / HUGE_PAGE * HUGE_PAGE;
    (libraries.checked_sub(distance)).map_or(0, |place| place + from % HUGE_PAGE)
}

fn read(process: impl Display, name: &str) -> io::Result<String> {
    let _closes_a_file = Uncancellable::begin();
    let bytes = fs::read(format!("/proc/{process}/{name}"))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
