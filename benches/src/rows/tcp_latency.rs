//! What a latency row's exchange costs a program that uses TCP.

use super::Row;
use crate::perftest::{Perftest, Verb};
use crate::probe::Work;
use crate::tcp::{PingPong, Receiver, Span};

/// Either kind of receiver may be the quicker, so both are shown.
pub fn against_tcp(row: Row, ours: Perftest) -> Row {
    let span = match ours.verb {
        Verb::Write | Verb::Send => Span::OneWay,
        Verb::Read | Verb::Atomic => Span::RoundTrip,
    };
    let peer = |receiver| {
        Work::TcpPingPong(PingPong {
            message: ours.message,
            receiver,
            span,
        })
    };
    row.against("TCP, polling", peer(Receiver::Polling), None)
        .against("TCP, sleeping", peer(Receiver::Sleeping), None)
}
