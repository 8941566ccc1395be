//! The Rust API, on loopback and with no libibverbs.

mod services;
mod transfers;

use std::net::UdpSocket;

use rxe_rs_provider::{Device, Settings};

/// Devices that share a UDP port of their own, as processes on one host do.
fn open_devices<const COUNT: usize>() -> [Device; COUNT] {
    let mut settings = Settings::default();
    settings.netdevs = vec!["lo".into()];
    settings.udp_port = UdpSocket::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    [(); COUNT].map(|()| Device::open(settings.clone()).unwrap())
}
