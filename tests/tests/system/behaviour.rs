//! Every case of the C program `behaviour`.

use rxe_rs_tests::{Host, Machine, Network, Stack, Suite, Topology};

pub fn register(suite: &mut Suite) {
    let list = Host::offline().run("behaviour -l");
    let cases: Vec<_> = list.assert_success().stdout.lines().collect();
    assert!(!cases.is_empty(), "there are no cases\n{list}");
    for case in cases {
        for stack in Stack::all() {
            let program = format!("behaviour {case}");
            suite.add_named(format!("behaviour::{case}/{stack}"), move || {
                let network = Network::new(Topology::OneHost);
                // Some cases earn a message from rxe-rs, so only the status counts.
                network
                    .server()
                    .run(&stack.line(&program))
                    .assert_exit_code(0);
            });
        }
    }
}
