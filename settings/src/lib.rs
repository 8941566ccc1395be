//! What a user asks of the device, the most that it gives, and why it refuses.
//!
//! These are plain values that every layer shares. None of them touches a packet or a socket.

mod call;
mod error;
mod fault;
pub mod limits;
mod quirks;
mod settings;

pub use call::Call;
pub use error::{Error, INLINE_NAME};
pub use fault::{Direction, Effect, FaultSpec, FaultSpecError};
pub use settings::{Datapath, Gso, LocalLink, Settings};
