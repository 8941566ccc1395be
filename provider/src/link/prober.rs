//! Sends packets from sockets of their own, to learn which hosts have closed the RoCE port.

use rxe_rs_packet::Gid;

use super::message::{self, Messages};
use super::{Addresses, Link, Outbox, Senders, mmsg};
use crate::Gso;

pub(crate) struct Prober {
    pub outbox: Outbox,
}

impl Link {
    pub fn open_prober(&self, addresses: Addresses) -> Prober {
        let mut senders = Senders::new(self.udp_port, 1 << 20, addresses);
        senders.keeps_errors = true;
        let mut outbox = Outbox::new(senders, Gso::Off);
        outbox.open();
        Prober { outbox }
    }

    /// The hosts that have answered earlier probes with "port unreachable".
    pub fn closed_hosts(&mut self, prober: &Prober) -> Vec<Gid> {
        let mut hosts = Vec::new();
        for socket in prober.outbox.senders.sockets() {
            let mut note = |name: &[u8], control: &[u8], bytes: &[u8]| {
                let report = message::parse(name, control, bytes, self.udp_port);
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
        mmsg::send(Messages::default().fill(&mut self.outbox).0, |_, _| {});
        self.outbox.end_send();
        self.outbox.errors.clear();
    }
}
