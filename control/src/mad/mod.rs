//! Management datagrams other than the CM's: programs' agents, and the node's own two.

pub mod address;
pub mod agents;
pub mod node;
pub mod performance;
