//! `--require-traffic`: whether any process of a command sent an RDMA packet.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::Result;
use rxe_rs_os::Milestone;
use tempfile::{Builder, TempDir};

use crate::output::usage;

const SWITCH: &str = "RXE_RS_REQUIRE_TRAFFIC";
const FILE: &str = "RXE_RS_MILESTONES";

/// The option overrides the variable.
pub fn is_required(option: bool) -> Result<bool> {
    let value = env::var_os(SWITCH).filter(|_| !option).unwrap_or_default();
    match value.to_str() {
        Some("") => Ok(option),
        Some("1" | "true") => Ok(true),
        Some("0" | "false") => Ok(false),
        _ => Err(usage(format_args!(
            "{SWITCH} is {value:?}, but must be 1 or 0"
        ))),
    }
}

/// The file that a command's processes write their milestones to.
///
/// A nested run keeps its file beside the outer run's, under a name that extends it. So the outer
/// run sees that traffic too, even if the nested launcher is killed.
pub struct Milestones {
    file: PathBuf,
    /// The outermost run removes all the files.
    _directory: Option<TempDir>,
}

impl Milestones {
    pub fn collect_from(command: &mut Command, private: &Path) -> io::Result<Self> {
        let nested = env::var_os(FILE).and_then(|outer| file_extending(outer.as_ref()).ok());
        let (file, _directory) = match nested {
            Some(file) => (file, None),
            None => {
                let directory = TempDir::new_in(private)?;
                let file = file_extending(&directory.path().join("run"))?;
                (file, Some(directory))
            }
        };
        // The command as a whole must send, and each run within it need not.
        command.env(FILE, &file).env_remove(SWITCH);
        Ok(Self { file, _directory })
    }

    /// Why nothing was sent, with the likely fix.
    pub fn shortfall(&self) -> io::Result<Option<&'static str>> {
        let ours = self.file.as_os_str().as_encoded_bytes();
        let mut bytes = Vec::new();
        for entry in fs::read_dir(self.file.with_file_name(""))? {
            let path = entry?.path();
            if path.as_os_str().as_encoded_bytes().starts_with(ours) {
                bytes.extend(fs::read(path)?);
            }
        }
        Ok(match Milestone::furthest(&bytes) {
            None => Some(
                "no process opened the device: choose the program's RDMA transport, and keep its \
                 environment and user on the way to it",
            ),
            Some(Milestone::OpenedContext) => Some(
                "a process opened the device but made no QP, so it may have chosen TCP or shared \
                 memory: choose its RDMA transport, or give the --name or --netdev that it expects",
            ),
            Some(Milestone::MadeQp) => Some(
                "a process made QPs but sent nothing, so its data may have gone by shared memory \
                 or TCP: turn those off, as UCX_TLS=rc_v,self does for UCX",
            ),
            Some(Milestone::SentPacket) => None,
        })
    }
}

fn file_extending(path: &Path) -> io::Result<PathBuf> {
    let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
    let file = Builder::new()
        .prefix(name)
        .tempfile_in(path.with_file_name(""))?;
    Ok(file.into_temp_path().keep()?)
}
