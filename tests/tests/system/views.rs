//! A requester maps its target's region if that is shared memory. These are the cases of `views`.

use rxe_rs_tests::{Host, Machine, Suite};

pub fn register(suite: &mut Suite) {
    // Other CPUs keep the system call.
    if cfg!(target_arch = "x86_64") {
        suite.add_each(Host::offline().cases_of("views"), passes);
    }
}

fn passes(case: String) {
    let has_rseq = u8::from(!case.contains("no_restartable_sequences"));
    let line =
        format!("env GLIBC_TUNABLES=glibc.pthread.rseq={has_rseq} rxe-rs run -- views {case}");
    // Some cases earn a message from rxe-rs, so only the status counts.
    Host::offline().run(&line).assert_exit_code(0);
}
