//! How the kernel and the loader will start a file.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use elf::ElfStream;
use elf::abi::{DT_SONAME, PT_INTERP};
use elf::endian::AnyEndian;
use rustix::fs::{Mode, StatVfsMountFlags, getxattr, statvfs};
use rustix::process::{getgid, getuid};

/// The kernel reads no more of a script's first line.
const LONGEST_SHEBANG: u64 = 256;

pub enum Executable {
    Dynamic,
    Static,
    /// The loader runs it in secure mode.
    Privileged,
    /// The interpreter comes with its argument, if it has one.
    Script {
        interpreter: Vec<String>,
    },
}

impl Executable {
    pub fn examine(path: &Path) -> Option<Self> {
        // The kernel ignores a script's own mode bits, and a setuid program may be unreadable.
        if let Some(interpreter) = interpreter(path) {
            return Some(Self::Script { interpreter });
        }
        if gains_privilege(path)? {
            return Some(Self::Privileged);
        }
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(path).ok()?).ok()?;
        let has_loader = elf.segments().iter().any(|it| it.p_type == PT_INTERP);
        // A static PIE has a dynamic section too, but only the loader itself has a soname.
        let mut entries = elf.dynamic().ok()?.into_iter().flatten();
        Some(
            match has_loader || entries.any(|it| it.d_tag == DT_SONAME) {
                true => Self::Dynamic,
                false => Self::Static,
            },
        )
    }
}

fn interpreter(path: &Path) -> Option<Vec<String>> {
    let start = BufReader::new(File::open(path).ok()?.take(LONGEST_SHEBANG));
    let line = start.lines().next()?.ok()?;
    let words = line.strip_prefix("#!")?.trim().splitn(2, [' ', '\t']);
    Some(words.map(|word| word.trim().into()).collect())
}

fn gains_privilege(path: &Path) -> Option<bool> {
    let file = path.metadata().ok()?;
    let mode = Mode::from_raw_mode(file.mode());
    let has_capabilities = getxattr(path, "security.capability", &mut [0_u8; 0]).is_ok();
    let asks = (mode.contains(Mode::SUID) && file.uid() != getuid().as_raw())
        || (mode.contains(Mode::SGID | Mode::XGRP) && file.gid() != getgid().as_raw())
        || (has_capabilities && !getuid().is_root());
    let mount = statvfs(path).ok()?.f_flag;
    let is_refused =
        mount.contains(StatVfsMountFlags::NOSUID) || rustix::thread::no_new_privs() == Ok(true);
    Some(asks && !is_refused)
}
