//! How much a QP sends in one turn, and what it has left afterwards.

/// The most packets of one kind that a QP sends before others have their turn.
pub(crate) const TURN_PACKETS: usize = 128;

/// What a QP has left to send after its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// Nothing until a post, a packet or its deadline.
    None,
    Ready,
    /// Requests that wait for its route's window.
    Window,
}
