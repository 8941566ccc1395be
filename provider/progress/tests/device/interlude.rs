//! The points inside a process's call at which it may be stopped or killed: its system calls, and
//! between the check and the stores of a copy through a view.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use rxe_rs_memory::Kernel;
use rxe_rs_transport::tuning::LONG_REQUEST;

/// The payload with which a call is unwound when its process is killed.
pub struct Killed;

thread_local! {
    static MEANWHILE: RefCell<Option<Rc<dyn Fn()>>> = const { RefCell::new(None) };
}

/// `meanwhile` lets the rest of the world go on, and may unwind with [`Killed`].
pub fn set(meanwhile: Option<Rc<dyn Fn()>>) {
    MEANWHILE.set(meanwhile);
}

pub fn run() {
    MEANWHILE
        .with_borrow(Option::clone)
        .inspect(|meanwhile| meanwhile());
}

pub struct Interrupted;

impl Kernel for Interrupted {
    /// A long request only serves to use up PSNs, and its addresses are not mapped.
    fn copy(&self, len: usize, call: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        if len >= LONG_REQUEST as usize {
            return Ok(());
        }
        run();
        call().inspect(|()| run())
    }

    /// One thread plays them all.
    fn is_outside_copy(&self, _: rxe_rs_memory::Requester) -> bool {
        true
    }

    /// Few keys of a story live long enough for more.
    fn copies_before_mapping(&self) -> u32 {
        1
    }
}
