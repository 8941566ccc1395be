//! Our part of `/sys` and `/dev`.
//!
//! `layout` says what is there, and `attributes` what each file reads. `tree` backs that with real
//! directories, `walk` follows a path over it, and `access` decides what a call may do there.

pub mod access;
mod attributes;
pub mod layout;
pub mod tree;
pub mod walk;
