//! rxe-rs against the kernel's rxe, which runs in a virtual machine.

mod across_the_link;
mod cm;
mod inside_the_guest;
mod side;

use std::process::ExitCode;

use rxe_rs_tests::Suite;

fn main() -> ExitCode {
    let mut suite = Suite::default();
    across_the_link::register(&mut suite);
    cm::register(&mut suite);
    inside_the_guest::register(&mut suite);
    suite.run()
}
