//! Injected faults: the rules that decide them, and the wrapper that carries them out.

pub mod injector;
pub mod rules;
pub mod sources;
