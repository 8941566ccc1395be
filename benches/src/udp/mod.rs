//! The bare UDP peers. Their packets are the size of RoCEv2's.

mod endpoint;
mod packet;
mod ping_pong;
mod stream;

pub use endpoint::granted_buffer;
pub use ping_pong::PingPong;
pub use stream::{Stream, Style};
