//! The TCP peers.

mod connection;
mod ping_pong;
mod stream;

pub use ping_pong::{PingPong, Span};
pub use stream::Stream;

/// How a receiver waits for data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Receiver {
    Sleeping,
    Polling,
}
