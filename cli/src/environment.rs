//! The options, and the environment variables that bring them and the plugin to a program.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rxe_rs_provider::{Port, Settings};

use crate::Failure;

const PLUGIN: &str = "librxe_rs_plugin.so";
const USAGE_ERROR: u8 = 2;

/// The provider parses the values, as it must when they come without this command.
#[derive(clap::Args)]
pub struct Options {
    /// The network interface [default: that of the default route, or else loopback]
    #[arg(long, env = "RXE_RS_NETDEV", value_name = "IF")]
    netdev: Option<String>,
    /// How packets move: auto, uring or mmsg [default: auto, which is uring where allowed]
    #[arg(long, env = "RXE_RS_DATAPATH", value_name = "PATH")]
    datapath: Option<String>,
    /// The UDP port, which all peers must share [default: 4791]
    #[arg(long, env = "RXE_RS_UDP_PORT", value_name = "N")]
    udp_port: Option<String>,
    /// The socket buffer to ask for, which the kernel caps at rmem_max [default: 4194304]
    #[arg(long, env = "RXE_RS_SOCKET_BUFFER", value_name = "BYTES")]
    socket_buffer: Option<String>,
    /// What to trace on stderr: cm=debug shows each CM message and state change [default: off]
    #[arg(long, env = "RXE_RS_LOG", value_name = "[TOPIC=]LEVEL")]
    log: Option<String>,
    /// Wait 4.096 µs times 2 to this power for a CM answer, 16 times over [default: 20]
    #[arg(long, env = "RXE_RS_CM_RESPONSE_TIMEOUT", value_name = "EXPONENT")]
    cm_response_timeout: Option<String>,
}

impl Options {
    fn given(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let all = [
            ("RXE_RS_NETDEV", &self.netdev),
            ("RXE_RS_DATAPATH", &self.datapath),
            ("RXE_RS_UDP_PORT", &self.udp_port),
            ("RXE_RS_SOCKET_BUFFER", &self.socket_buffer),
            ("RXE_RS_LOG", &self.log),
            ("RXE_RS_CM_RESPONSE_TIMEOUT", &self.cm_response_timeout),
        ];
        all.into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)))
    }

    /// Checks the options first, so that a mistake shows before the program starts.
    pub fn variables(&self) -> Result<Vec<(&'static str, OsString)>, Failure> {
        let lookup = |wanted: &str| {
            self.given()
                .find(|(name, _)| *name == wanted)
                .map(|(_, value)| value.clone())
        };
        let settings = Settings::from_variables(lookup)
            .map_err(|error| Failure(error.to_string(), USAGE_ERROR))?;
        Port::find(settings.netdev.as_deref()).map_err(|error| Failure(error.to_string(), 1))?;
        let mut variables = loader_variables()?;
        variables.extend(self.given().map(|(name, value)| (name, value.into())));
        Ok(variables)
    }
}

fn loader_variables() -> Result<Vec<(&'static str, OsString)>, Failure> {
    let program = env::current_exe()
        .map_err(|error| Failure(format!("cannot find this program's file: {error}"), 1))?;
    let plugin = program.with_file_name(PLUGIN);
    if !plugin.exists() {
        return Err(Failure(
            format!("{plugin:?} is missing: `cargo build --release` puts it beside this program"),
            1,
        ));
    }
    let has = |separators: &[u8]| {
        plugin
            .as_os_str()
            .as_bytes()
            .iter()
            .any(|byte| separators.contains(byte))
    };
    if has(b":;$") {
        return Err(Failure(
            format!(
                "the loader cannot take a path with ':', ';' or '$': move {plugin:?} and this program"
            ),
            1,
        ));
    }
    // A space splits LD_PRELOAD, but not the search path.
    Ok(match has(b" ") {
        true => vec![
            appended("LD_PRELOAD", PLUGIN.into()),
            appended("LD_LIBRARY_PATH", program.with_file_name("")),
        ],
        false => vec![appended("LD_PRELOAD", plugin)],
    })
}

/// Ours goes last, since sanitizers must come first.
fn appended(variable: &'static str, entry: PathBuf) -> (&'static str, OsString) {
    let mut list = env::var_os(variable).unwrap_or_default();
    if !env::split_paths(&list).any(|present| present == entry) {
        if !list.is_empty() {
            list.push(":");
        }
        list.push(entry);
    }
    (variable, list)
}
