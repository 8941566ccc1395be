//! Carries out the requests that have an answer of their own.

use rxe_rs_packet::{AtomicEth, Feth, Key, Operation, Packet};

use super::replies::Data;
use crate::inbound::admit;
use crate::{Access, Atomic, Attributes, Domain, Flaw, Memory, Refusal, Sge};

pub fn read(
    packet: &Packet,
    domain: Domain,
    attributes: &Attributes,
    memory: &impl Memory,
) -> Result<Data, Refusal> {
    let rest = admit(packet, Access::REMOTE_READ, attributes, domain, memory)?;
    Ok(Data::read(domain, rest))
}

pub fn atomic(
    packet: &Packet,
    domain: Domain,
    attributes: &Attributes,
    memory: &impl Memory,
) -> Result<Data, Refusal> {
    const LEN: u32 = size_of::<u64>() as u32;
    let eth = packet
        .get::<AtomicEth>()
        .filter(|eth| eth.address.get() % u64::from(LEN) == 0);
    let eth = eth.ok_or(Refusal::InvalidRequest(Flaw::Misaligned))?;
    if !attributes.access.contains(Access::REMOTE_ATOMIC) {
        return Err(Refusal::Access);
    }
    let atomic = match packet.opcode.operation {
        Operation::FetchAdd => Atomic::FetchAdd(eth.swap_or_add.get()),
        _ => Atomic::CompareSwap {
            compare: eth.compare.get(),
            swap: eth.swap_or_add.get(),
        },
    };
    let target = Sge {
        address: eth.address.get(),
        len: LEN,
        key: Key(eth.rkey.get()),
    };
    let original = memory
        .atomic(domain, target, atomic)
        .map_err(|_| Refusal::Access)?;
    Ok(Data::Atomic { original })
}

pub fn atomic_write(
    packet: &Packet,
    domain: Domain,
    attributes: &Attributes,
    memory: &impl Memory,
) -> Result<Data, Refusal> {
    let word = admit(packet, Access::REMOTE_WRITE, attributes, domain, memory)?;
    if (word.len, packet.payload.len(), word.address % 8) != (8, 8, 0) {
        return Err(Refusal::InvalidRequest(Flaw::Misaligned));
    }
    memory
        .write(domain, word, Access::REMOTE_WRITE, packet.payload)
        .map_err(|_| Refusal::Access)?;
    Ok(Data::read(domain, Sge::default()))
}

/// Earlier WRITEs are already visible, so only the rights need checking.
pub fn flush(
    packet: &Packet,
    domain: Domain,
    attributes: &Attributes,
    memory: &impl Memory,
) -> Result<Data, Refusal> {
    let range = admit(packet, Access::REMOTE_FLUSH, attributes, domain, memory)?;
    let placements = packet
        .get::<Feth>()
        .map_or(0, |eth| eth.bits.get() & Feth::PLACEMENTS);
    let is_allowed = placements == Feth::GLOBAL_VISIBILITY
        && memory.check(domain, range, Access::REMOTE_FLUSH).is_ok();
    is_allowed
        .then(|| Data::read(domain, Sge::default()))
        .ok_or(Refusal::Access)
}
