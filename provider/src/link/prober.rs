//! Sends packets from sockets of their own, to learn which hosts have closed the RoCE port.

use std::io;

use rxe_rs_packet::Gid;

use super::message::{self, Outgoing};
use super::{Link, Outbox, Senders, mmsg};

pub(crate) struct Prober {
    senders: Senders,
    pub outbox: Outbox,
}

impl Link {
    pub fn open_prober(&self) -> io::Result<Prober> {
        let senders = Senders::open(
            self.senders.udp_port,
            1 << 20,
            self.senders.scope.clone(),
            None,
        )?;
        senders.keep_errors()?;
        Ok(Prober {
            outbox: Outbox::new(&senders),
            senders,
        })
    }

    /// The hosts that have answered earlier probes with "port unreachable".
    pub fn closed_hosts(&mut self, prober: &Prober) -> Vec<Gid> {
        let mut hosts = Vec::new();
        for socket in prober.senders.sockets() {
            let mut note = |name: &[u8], control: &[u8], bytes: &[u8]| {
                let report = message::parse(name, control, bytes, self.senders.udp_port);
                hosts
                    .extend((report.errno == libc::ECONNREFUSED).then_some(report.envelope.source));
            };
            while mmsg::receive::<1>(socket, libc::MSG_ERRQUEUE, &mut self.buffers, &mut note) != 0
            {
            }
        }
        hosts
    }
}

impl Prober {
    /// A probe that fails is left to the next round.
    pub fn send(&mut self) {
        let batches = self
            .outbox
            .batches()
            .map(|(batch, bytes)| Outgoing::new(batch, bytes, &self.senders));
        mmsg::send(&mut batches.collect::<Vec<_>>(), |_, _| {});
        self.outbox.clear_sent();
    }
}
