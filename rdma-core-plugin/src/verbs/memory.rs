//! Protection domains and memory regions.

use std::ffi::{c_int, c_void};

use rxe_rs_provider::{Access, MemoryRegion, ProtectionDomain};
use rxe_rs_verbs_abi::driver::verbs_mr;
use rxe_rs_verbs_abi::verbs::*;
use zerocopy::FromZeros;

use super::object::Object;
use crate::boundary::{BUSY, INVALID, Result, UNSUPPORTED, pointer, require, status};

pub type Pd = Object<ibv_pd, ProtectionDomain>;
type Mr = Object<verbs_mr, MemoryRegion>;

pub unsafe extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    // SAFETY: the verbs contract.
    pointer(|| unsafe {
        Pd::create(context, |state, _| {
            Ok((ibv_pd { context, handle: 0 }, state.rust.alloc_pd()?))
        })
    })
}

pub unsafe extern "C" fn dealloc_pd(pd: *mut ibv_pd) -> c_int {
    // SAFETY: the verbs contract.
    status(|| unsafe {
        require(!Pd::get(pd)?.is_in_use(), BUSY)?;
        Pd::destroy(pd, drop)
    })
}

fn region_access(flags: u32) -> Result<Access> {
    const FLUSH: u32 = 0b11 << 8;
    const HINTS: u32 = IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
    require(flags & (IBV_ACCESS_ON_DEMAND | FLUSH) == 0, UNSUPPORTED)?;
    Access::from_bits(flags & !(HINTS | IBV_ACCESS_ZERO_BASED)).ok_or(INVALID)
}

pub unsafe extern "C" fn reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    flags: u32,
) -> *mut ibv_mr {
    // SAFETY: the verbs contract, by which the program gives the range to the device.
    pointer(|| unsafe {
        let (context, domain) = Pd::with_context(pd)?;
        // A NIC maps whole pages.
        require(
            (addr.addr() ^ iova as usize).is_multiple_of(rustix::param::page_size()),
            INVALID,
        )?;
        let iova = if flags & IBV_ACCESS_ZERO_BASED == 0 {
            iova
        } else {
            0
        };
        Mr::create(context, |_, _| {
            let region = domain.register(addr.cast(), length, iova, region_access(flags)?)?;
            let key = region.key().0;
            let mut c = verbs_mr::new_zeroed();
            c.public = ibv_mr {
                context,
                pd,
                addr,
                length,
                handle: 0,
                lkey: key,
                rkey: key,
            };
            Ok((c, region))
        })
    })
}

pub unsafe extern "C" fn dereg_mr(mr: *mut ibv_mr) -> c_int {
    // SAFETY: the verbs contract.
    status(|| unsafe { Mr::destroy(mr, drop) })
}
