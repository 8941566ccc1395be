//! A server and its client, which pass or fail together.

use crate::host::Machine;
use crate::process::{Output, Process};
use crate::wait::comes_true;

/// The TCP port on which pingpong, perftest and `verify` meet unless told otherwise.
pub const RENDEZVOUS_PORT: u16 = 18515;

pub struct Pair {
    pub server: Process,
    pub client: Process,
}

impl Pair {
    /// Starts the client once the server listens on `tcp_port`.
    #[track_caller]
    pub fn start(
        server_machine: &dyn Machine,
        server_line: &str,
        tcp_port: u16,
        client_machine: &dyn Machine,
        client_line: &str,
    ) -> Self {
        let mut server = server_machine.spawn(server_line);
        server.wait_until("it listens", |_| server_machine.is_listening(tcp_port));
        let client = client_machine.spawn(client_line);
        Self { server, client }
    }

    /// Both sides have ended, or one has failed and the other would wait for ever.
    pub fn is_over(&mut self) -> bool {
        let statuses = [self.server.status(), self.client.status()];
        statuses.iter().all(Option::is_some) || statuses.iter().flatten().any(|s| !s.success())
    }

    /// Both sides must succeed. Returns the client's output.
    #[track_caller]
    pub fn succeed(mut self) -> Output {
        let over = comes_true(|| self.is_over());
        let (server, client) = (self.server.stop(), self.client.stop());
        assert!(over, "the pair hung\n{server}\n{client}");
        let succeeded = server.status.success() && client.status.success();
        assert!(succeeded, "the pair failed\n{server}\n{client}");
        server.assert_success();
        client.assert_success();
        client
    }
}
