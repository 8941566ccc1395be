//! What makes two explanations count as the same.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

/// What makes two explanations repeats of each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub(super) subject: &'static str,
    variant: u64,
}

impl Kind {
    pub fn new(subject: &'static str, variant: impl Hash) -> Self {
        Self {
            subject,
            variant: FxBuildHasher.hash_one(variant),
        }
    }
}
