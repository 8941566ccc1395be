//! Loss on the link. nftables sees a GSO batch as one datagram, so it drops whole batches.

use anyhow::{Result, ensure};

use crate::child;
use crate::network::Network;

const RULES: &str = "nft add table inet loss ; \
    add chain inet loss input { type filter hook input priority 0 ; } ; \
    add rule inet loss input udp dport 4791 numgen random mod 100 < 1 counter drop";

/// Runs `measure` while each host drops 1% of the RoCE datagrams that reach it.
pub fn during<T>(network: &Network, measure: impl FnOnce() -> Result<T>) -> Result<T> {
    let hosts = [&network.server, &network.client];
    for host in hosts {
        host.enter()?;
        child::administer(RULES)?;
    }
    let result = measure();
    let mut dropped_some = false;
    for host in hosts {
        host.enter()?;
        dropped_some |= !child::administer("nft list table inet loss")?.contains("packets 0 ");
        child::administer("nft delete table inet loss")?;
    }
    let figures = result?;
    ensure!(dropped_some, "nothing was dropped");
    Ok(figures)
}
