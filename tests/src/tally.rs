//! Counting the RoCE packets that reach a host.

use crate::host::Host;

pub struct Tally<'a> {
    host: &'a Host,
}

impl<'a> Tally<'a> {
    pub fn start(host: &'a Host) -> Self {
        host.administer(
            "nft add table inet tally
             nft add chain inet tally input '{ type filter hook input priority 0; }'
             nft add rule inet tally input udp dport 4791 counter",
        );
        Self { host }
    }

    pub fn packets(&self) -> u64 {
        let rules = self.host.administer("nft list table inet tally");
        let mut words = rules
            .split_whitespace()
            .skip_while(|&word| word != "packets");
        let count = words.nth(1).and_then(|count| count.parse().ok());
        count.expect("the rule has a counter")
    }
}
