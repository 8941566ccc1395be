//! Recording what crosses a host's link.

use std::fs;

use crate::host::Machine;
use crate::process::Process;
use crate::{Network, Signal};

const LAST_PACKET: &str = "end of the capture";

/// The UDP packets on the client's `net0`, in both directions.
pub struct Capture<'a> {
    network: &'a Network,
    tcpdump: Process,
}

impl<'a> Capture<'a> {
    /// Where the packets are, on the client.
    pub const FILE: &'static str = "/tmp/capture.pcap";

    pub fn start(network: &'a Network) -> Self {
        // A short snapshot length keeps the ring's slots small, so that a burst fits.
        let mut tcpdump = network.client().spawn_as_root(&format!(
            "tcpdump -i net0 -Z root -s 4400 -B 65536 --immediate-mode -U -w - udp >{}",
            Self::FILE
        ));
        tcpdump.wait_until("it listens", |it| it.stderr().contains("listening on"));
        Self { network, tcpdump }
    }

    /// Returns once `FILE` holds every packet so far.
    pub fn finish(mut self) {
        let host = self.network.client();
        let discard_port = format!("/dev/udp/{}/9", self.network.server_address());
        host.run(&format!("bash -c 'echo {LAST_PACKET} >{discard_port}'"))
            .assert_success();
        self.tcpdump.wait_until("it has the last packet", |_| {
            let bytes = fs::read(host.file(Self::FILE)).expect("the capture exists");
            let mut windows = bytes.windows(LAST_PACKET.len());
            windows.rfind(|w| *w == LAST_PACKET.as_bytes()).is_some()
        });
        self.tcpdump.signal(Signal::TERM);
        let output = self.tcpdump.finish();
        let complete = output.stderr.contains("\n0 packets dropped by kernel");
        assert!(complete, "the capture has gaps\n{output}");
    }
}
