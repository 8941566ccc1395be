//! The bare UDP peers. Their packets are the size of RoCEv2's.

mod endpoint;
mod one_sided;
mod packet;
mod ping_pong;
mod slice;
mod stream;

pub use endpoint::granted_buffer;
pub use one_sided::OneSided;
pub use packet::{AETH, RETH};
pub use ping_pong::PingPong;
pub use stream::{Stream, Style};
