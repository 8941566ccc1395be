//! The reliable connection: a requester for our work, and a responder for the peer's.

mod completer;
mod conversation;
mod fetches;
mod kept;
mod one_sided;
mod replies;
mod requester;
mod resending;
mod responder;
mod retry;
mod shortcut;

pub(crate) use requester::Requester;
pub(crate) use responder::Responder;
