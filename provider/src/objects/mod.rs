//! The verbs objects. Each keeps alive what it was made from, and is destroyed when dropped.

pub mod ah;
pub mod context;
pub mod cq;
pub mod dm;
pub mod mr;
pub mod mw;
pub mod pd;
pub mod qp;
pub mod srq;
pub mod xrc;
