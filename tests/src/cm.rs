//! Starting programs that meet through the connection manager.

use crate::host::Machine;
use crate::pair::Pair;
use crate::process::Process;

/// Returns once the program listens, which only its trace can show.
#[track_caller]
pub fn start_server(machine: &dyn Machine, line: &str) -> Process {
    let mut server = machine.spawn(&format!("env RXE_RS_LOG=cm=debug {line}"));
    server.wait_until("it listens", |it| it.stderr().contains("is Listening"));
    server
}

#[track_caller]
pub fn start_pair(
    server_machine: &dyn Machine,
    server_line: &str,
    client_machine: &dyn Machine,
    client_line: &str,
) -> Pair {
    let server = start_server(server_machine, server_line);
    let client = client_machine.spawn(client_line);
    Pair { server, client }
}
