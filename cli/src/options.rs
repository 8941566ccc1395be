//! The device's options. Each stands for a variable, whose value the provider parses.

use anyhow::Result;
use rxe_rs_provider::{Device, Settings};

use crate::Failure;

const USAGE_ERROR: u8 = 2;

pub type Variables = Vec<(&'static str, String)>;

#[derive(clap::Args)]
pub struct NetworkOptions {
    /// The network interface; repeat it for more devices [default: that of the default route]
    #[arg(long, env = "RXE_RS_NETDEV", value_name = "IF")]
    netdev: Vec<String>,
    /// The UDP port, which all peers must share [default: 4791]
    #[arg(long, env = "RXE_RS_UDP_PORT", value_name = "N")]
    udp_port: Option<String>,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    network: NetworkOptions,
    /// How packets move: auto, uring or mmsg [default: auto, which is uring where allowed]
    #[arg(long, env = "RXE_RS_DATAPATH", value_name = "PATH")]
    datapath: Option<String>,
    /// How packets reach this host's other processes: shm or udp [default: shm]
    #[arg(long, env = "RXE_RS_LOCAL_LINK", value_name = "LINK")]
    local_link: Option<String>,
    /// The socket buffer to ask for, which the kernel caps at rmem_max [default: 4194304]
    #[arg(long, env = "RXE_RS_SOCKET_BUFFER", value_name = "BYTES")]
    socket_buffer: Option<String>,
    /// Answer other hosts' `rxe-rs discover` and counter queries [env: RXE_RS_DISCOVERABLE=1]
    #[arg(long)]
    discoverable: bool,
    /// What to trace on stderr: cm=debug shows each CM message and state change [default: off]
    #[arg(long, env = "RXE_RS_LOG", value_name = "[TOPIC=]LEVEL")]
    log: Option<String>,
    /// Wait 4.096 µs times 2 to this power for a CM answer, 16 times over [default: 20]
    #[arg(long, env = "RXE_RS_CM_RESPONSE_TIMEOUT", value_name = "EXPONENT")]
    cm_response_timeout: Option<String>,
}

fn given<const COUNT: usize>(all: [(&'static str, Option<String>); COUNT]) -> Variables {
    let given = all.into_iter();
    given
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

fn list(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| items.join(","))
}

fn switch(is_on: bool) -> Option<String> {
    is_on.then(|| "1".into())
}

/// What a program would get, with `given` on top of our own environment.
fn settings(given: &Variables) -> Result<Settings> {
    let lookup = |wanted: &str| {
        let option = given.iter().find(|(name, _)| *name == wanted);
        option.map_or_else(
            || std::env::var(wanted).ok(),
            |(_, value)| Some(value.clone()),
        )
    };
    let settings = Settings::from_variables(lookup)
        .map_err(|error| Failure(error.to_string(), USAGE_ERROR))?;
    Device::open_all(&settings)?;
    Ok(settings)
}

impl NetworkOptions {
    fn variables(&self) -> Variables {
        given([
            ("RXE_RS_NETDEV", list(&self.netdev)),
            ("RXE_RS_UDP_PORT", self.udp_port.clone()),
        ])
    }

    pub fn settings(&self) -> Result<Settings> {
        settings(&self.variables())
    }
}

impl Options {
    pub fn variables(&self) -> Variables {
        let own = given([
            ("RXE_RS_DATAPATH", self.datapath.clone()),
            ("RXE_RS_LOCAL_LINK", self.local_link.clone()),
            ("RXE_RS_SOCKET_BUFFER", self.socket_buffer.clone()),
            ("RXE_RS_DISCOVERABLE", switch(self.discoverable)),
            ("RXE_RS_LOG", self.log.clone()),
            (
                "RXE_RS_CM_RESPONSE_TIMEOUT",
                self.cm_response_timeout.clone(),
            ),
        ]);
        [self.network.variables(), own].concat()
    }

    pub fn settings(&self) -> Result<Settings> {
        settings(&self.variables())
    }
}
