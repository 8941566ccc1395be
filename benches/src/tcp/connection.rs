//! One TCP connection across the link.

use std::ffi::OsString;
use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use nix::sys::socket::{setsockopt, sockopt};

use crate::network::Network;

/// Returns the server's end and the client's, and leaves the calling thread on the client.
pub fn open(network: &Network) -> Result<[TcpStream; 2]> {
    network.server.enter()?;
    let listener = TcpListener::bind((network.server.address, 0))?;
    network.client.enter()?;
    let client = TcpStream::connect(listener.local_addr()?)?;
    let ends = [listener.accept()?.0, client];
    for end in &ends {
        // The machine's default may be BBR, whose pacing only slows a link that loses nothing.
        setsockopt(end, sockopt::TcpCongestion, &OsString::from("reno"))?;
    }
    Ok(ends)
}
