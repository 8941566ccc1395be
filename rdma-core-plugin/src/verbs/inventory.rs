//! The objects that a context has, whatever their types.

use std::collections::BTreeMap;

use rxe_rs_os::Lock;

/// What can be done with an object whose type is not known, given its address.
pub struct Class {
    pub name: &'static str,
    pub destroy: unsafe fn(usize),
    pub unacknowledged: unsafe fn(usize) -> u32,
}

pub type Objects = Lock<BTreeMap<usize, Class>>;
