//! One line on stderr for each CM message and state change, when the user asks for it.

use std::fmt::{Display, Write};

use rxe_rs_packet::mad::cm::{Message, reason};
use rxe_rs_transport::Path;
use rxe_rs_transport::cm::{CommId, Connection, Phase};

use super::{Cm, Stage};
use crate::tell_user;

impl Cm {
    pub(super) fn trace_stage(&self, key: u64) {
        if self.is_traced {
            let what = match self.ids[&key].stage {
                Stage::Listening { backlog, .. } => format!("Listening (backlog {backlog})"),
                stage => format!("{stage:?}"),
            };
            self.trace(
                Some(key),
                None,
                self.ids[&key].route.path.as_ref(),
                format_args!("is {what}"),
            );
        }
    }

    pub(super) fn trace_phase(&self, comm: CommId, phase: Phase) {
        if self.is_traced {
            let connection = self.manager.get(comm);
            let path = connection.map(|connection| &connection.target.path);
            self.trace(
                self.keys.get(&comm).copied(),
                connection,
                path,
                format_args!("is {phase:?}"),
            );
        }
    }

    /// `verb` is "sent" or "received".
    pub(super) fn trace_message(&self, verb: &str, message: &Message, path: &Path) {
        if !self.is_traced {
            return;
        }
        let connection = match (verb, message.ids()) {
            ("sent", (ours, _)) => self
                .manager
                .get(CommId(ours))
                .or_else(|| self.answered_datagram(message)),
            _ => self.manager.find(message, path.destination),
        };
        let detail = match message {
            Message::Req(req) => format!(" for port {} from QP {}", req.service_id as u16, req.qpn),
            Message::SidrReq(req) => format!(" for port {}", req.service_id as u16),
            Message::Rep(rep) => format!(" from QP {}", rep.qpn),
            Message::SidrRep(rep) => format!(" with status {} and QP {}", rep.status, rep.qpn),
            Message::Rej(rej) => format!(
                " with reason {} ({})",
                rej.reason,
                reason::in_words(rej.reason)
            ),
            _ => String::new(),
        };
        let key = connection
            .and_then(|connection| self.keys.get(&connection.id))
            .copied();
        self.trace(
            key,
            connection,
            Some(path),
            format_args!("{verb} {}{detail}", message.name()),
        );
    }

    /// A SIDR_REP carries only the asker's ID.
    fn answered_datagram(&self, message: &Message) -> Option<&Connection> {
        self.manager
            .connections()
            .find(|connection| message.ids() == (0, connection.remote_id))
    }

    fn trace(
        &self,
        key: Option<u64>,
        connection: Option<&Connection>,
        path: Option<&Path>,
        what: impl Display,
    ) {
        let mut line = format!("cm: pid {}", std::process::id());
        let _ = match key {
            Some(key) => write!(line, " id {key} {what}"),
            None => write!(line, " id none {what}"),
        };
        let route = key.map(|key| self.ids[&key].route).unwrap_or_default();
        let mut add = |name: &str, value: Option<&dyn Display>| {
            value.map(|value| write!(line, ", {name} {value}"))
        };
        add("local", route.local.as_ref().map(|address| address as _));
        add("peer", route.peer.as_ref().map(|address| address as _));
        add("sgid", path.map(|path| &path.source as _));
        add(
            "dgid",
            path.map(|path| &path.destination)
                .filter(|gid| gid.0 != [0; 16])
                .map(|gid| gid as _),
        );
        for (name, terms) in connection
            .iter()
            .flat_map(|connection| [("QP", &connection.ours), ("peer QP", &connection.theirs)])
        {
            add(name, (terms.qpn.get() != 0).then_some(&terms.qpn));
        }
        tell_user(line);
    }
}
