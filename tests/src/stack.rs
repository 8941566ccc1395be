//! The software under a program: which datapath, and which rdma-core.

use std::path::PathBuf;
use std::{env, fmt};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Datapath {
    Uring,
    Mmsg,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RdmaCore {
    Distribution,
    Newest,
}

#[derive(Clone, Copy)]
pub struct Stack {
    pub datapath: Datapath,
    pub rdma_core: RdmaCore,
}

impl Datapath {
    pub const ALL: [Self; 2] = [Self::Uring, Self::Mmsg];

    /// A line that runs `program` on this datapath and the distribution's rdma-core.
    pub fn line(self, program: &str) -> String {
        format!("rxe-rs run --datapath {self} -- {program}")
    }
}

impl RdmaCore {
    pub const ALL: [Self; 2] = [Self::Distribution, Self::Newest];

    /// Where it is installed.
    pub fn prefix(self) -> PathBuf {
        match self {
            Self::Distribution => "/usr".into(),
            Self::Newest => {
                let prefix = env::var_os("NEWEST_RDMA_CORE");
                let prefix = PathBuf::from(prefix.unwrap_or("/opt/rxe-rs-tests/rdma-core".into()));
                // Otherwise the search paths would quietly lead to the distribution's.
                let installed = prefix.join("lib/libibverbs.so.1").exists();
                assert!(installed, "{} has no rdma-core", prefix.display());
                prefix
            }
        }
    }

    /// Makes `line` find this release's tools and libraries first.
    pub fn select(self, line: &str) -> String {
        match self {
            Self::Distribution => line.to_owned(),
            Self::Newest => format!(
                "env PATH={0}/bin:$PATH LD_LIBRARY_PATH={0}/lib {line}",
                self.prefix().display()
            ),
        }
    }
}

impl Stack {
    /// Both datapaths and both releases, in half the runs of [`Self::all`].
    pub const EACH_PART_ONCE: [Self; 2] = [
        Self {
            datapath: Datapath::Uring,
            rdma_core: RdmaCore::Distribution,
        },
        Self {
            datapath: Datapath::Mmsg,
            rdma_core: RdmaCore::Newest,
        },
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Datapath::ALL.into_iter().flat_map(|datapath| {
            RdmaCore::ALL.map(|rdma_core| Self {
                datapath,
                rdma_core,
            })
        })
    }

    /// A line that runs `program` on this stack.
    pub fn line(self, program: &str) -> String {
        self.rdma_core.select(&self.datapath.line(program))
    }
}

impl fmt::Display for Datapath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uring => "uring",
            Self::Mmsg => "mmsg",
        })
    }
}

impl fmt::Display for RdmaCore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Distribution => "distribution",
            Self::Newest => "newest",
        })
    }
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.datapath, self.rdma_core)
    }
}
