//! Notices peers that were killed.
//!
//! A kernel sends the DREQs of a dead process, but nobody does that for rxe-rs. So we repeat an
//! RTU, which a live connection ignores. Another process on the peer's host rejects it, and with
//! none left the host reports a closed port. Silence proves nothing: the peer may be in a debugger.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use rxe_rs_packet::Gid;
use rxe_rs_packet::mad::Mad;
use rxe_rs_packet::mad::cm::{Message, reason};
use rxe_rs_transport::Path;
use rxe_rs_transport::cm::{CommId, Connection, Phase};

use super::Cm;
use crate::port::is_rxe_rs;
use crate::sharing::Slot;

const INTERVAL: Duration = Duration::from_secs(1);
const STEERING_TIME: Duration = Duration::from_millis(250);

type Process = (Gid, Slot);

#[derive(Default)]
pub(super) struct Watch {
    pub deadline: Option<Instant>,
    /// The slots of this host to ask about once more, and when.
    pub again: VecDeque<(Instant, Slot)>,
    probed: Vec<CommId>,
    /// Each has lost one connection, so the next round asks about all of the others.
    suspects: HashSet<Process>,
}

/// The rxe-rs process that a connection depends on.
fn peer_process(connection: &Connection) -> Option<Process> {
    let is_watched = matches!(connection.phase, Phase::Established | Phase::DreqSent)
        && is_rxe_rs(connection.remote_guid);
    is_watched.then(|| {
        (
            connection.target.path.destination,
            Slot::of_comm_id(connection.remote_id),
        )
    })
}

impl Cm {
    pub(super) fn start_watching(&mut self, comm: CommId, now: Instant) {
        if self
            .manager
            .get(comm)
            .and_then(peer_process)
            .is_some_and(|(host, _)| !self.ports.have(host.ip()))
        {
            self.watch.deadline.get_or_insert(now + INTERVAL);
        }
    }

    /// A process on this host has ended, which needs no timer to notice. Asking through the
    /// socket puts the answer behind its last packets.
    pub fn suspect_neighbour(&mut self, slot: Slot, now: Instant) {
        // The first question may yet be steered to its socket.
        if self.probe_neighbour(slot) {
            self.watch.again.push_back((now + STEERING_TIME, slot));
        }
    }

    pub(super) fn probe_neighbours_again(&mut self, now: Instant) {
        while let Some((_, slot)) = self.watch.again.pop_front_if(|(at, _)| *at <= now) {
            self.probe_neighbour(slot);
        }
    }

    /// Returns whether any connection depends on it.
    fn probe_neighbour(&mut self, slot: Slot) -> bool {
        let ports = &self.ports;
        let is_affected = |connection: &&Connection| {
            peer_process(connection).is_some_and(|peer| peer.1 == slot && ports.have(peer.0.ip()))
        };
        let probes: Vec<_> = self
            .manager
            .connections()
            .filter(is_affected)
            .map(|connection| (connection.target.path, connection.rtu()))
            .collect();
        probes
            .iter()
            .for_each(|(path, probe)| self.send(*path, 0, probe));
        !probes.is_empty()
    }

    pub(super) fn note_loss(&mut self, message: &Message, sender: Gid) {
        if matches!(message, Message::Rej(rej) if rej.reason == reason::INVALID_COMM_ID)
            && self.watch.deadline.is_some()
        {
            self.watch
                .suspects
                .extend(self.manager.find(message, sender).and_then(peer_process));
        }
    }

    pub fn is_time_to_probe(&self, now: Instant) -> bool {
        self.watch.deadline.is_some_and(|at| at <= now)
    }

    /// Ends the last round, in which `closed_hosts` answered, and starts one with a probe for
    /// each remote process.
    pub fn next_probes(&mut self, closed_hosts: &[Gid], now: Instant) -> Vec<(Path, Mad)> {
        for comm in std::mem::take(&mut self.watch.probed) {
            if let Some(process) = self
                .manager
                .get(comm)
                .and_then(peer_process)
                .filter(|(host, _)| closed_hosts.contains(host))
            {
                self.watch.suspects.insert(process);
                self.manager.lose_peer(comm, now);
            }
        }
        self.take_outputs(now);

        let (ports, suspects, mut seen) = (
            &self.ports,
            std::mem::take(&mut self.watch.suspects),
            HashSet::new(),
        );
        let chosen = self.manager.connections().filter(|connection| {
            peer_process(connection).is_some_and(|peer| {
                !ports.have(peer.0.ip()) && (seen.insert(peer) || suspects.contains(&peer))
            })
        });
        let probes: Vec<_>;
        (self.watch.probed, probes) = chosen
            .map(|connection| {
                (
                    connection.id,
                    (connection.target.path, connection.rtu().to_mad(0)),
                )
            })
            .unzip();
        self.watch.deadline = (!probes.is_empty()).then(|| now + INTERVAL);
        probes
    }
}
