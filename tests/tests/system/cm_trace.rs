//! The trace of each connection, and the connection manager's settings.

use rxe_rs_tests::{Host, Machine, Network, Output, Suite, Topology, cm};

const CONNECT: &str = "cm-peer connect 192.0.2.1 7000 1";

pub fn register(suite: &mut Suite) {
    suite.add(trace_shows_each_message_and_state_in_order);
    suite.add(trace_names_the_id_addresses_gids_and_qps);
    suite.add(trace_gives_a_rejects_reason_in_words);
    suite.add(nothing_is_traced_unless_asked);
    suite.add(short_response_timeout_gives_unreachable);
    suite.add(bad_settings_exit_with_2);
}

/// What each line of the trace says before its facts, such as "sent REQ".
fn steps(output: &Output) -> Vec<String> {
    let step = |line: &str| {
        let words = line.split([' ', ',']).skip_while(|&word| word != "id");
        words.skip(2).take(2).collect::<Vec<_>>().join(" ")
    };
    output.trace().into_iter().map(step).collect()
}

#[track_caller]
fn assert_steps(output: &Output, expected: &str) {
    let mut steps = steps(output).into_iter();
    for step in expected.split(", ") {
        assert!(
            steps.any(|it| it == step),
            "{step:?} is missing or early\n{output}"
        );
    }
}

#[track_caller]
fn assert_line(output: &Output, facts: &[&str]) {
    let has_all = |line: &&str| facts.iter().all(|fact| line.contains(fact));
    assert!(
        output.trace().iter().any(has_all),
        "no line has {facts:?}\n{output}"
    );
}

fn trace_shows_each_message_and_state_in_order() {
    let network = Network::new(Topology::ETHERNET);
    let mut pair = cm::start_pair(
        network.server(),
        "rxe-rs run -- ucmatose",
        network.client(),
        "rxe-rs run --log cm=debug -- ucmatose -s 192.0.2.1",
    );
    pair.server.wait_for_stdout("test complete");
    let (server, client) = (pair.server.finish(), pair.client.finish());
    for expected in [
        "sent REQ, received REP, sent RTU, received DREQ, sent DREP",
        "is AddressResolved, is RouteResolved, is ReqSent, is RepReceived, is Established, \
         is DreqReceived, is Timewait",
    ] {
        assert_steps(&client, expected);
    }
    for expected in [
        "received REQ, sent REP, received RTU, sent DREQ, received DREP",
        "is Bound, is Listening, is ReqReceived, is RepSent, is Established, is DreqSent, is Timewait",
    ] {
        assert_steps(&server, expected);
    }
}

/// The port and the QP number that `cm-peer` got from librdmacm.
fn port_and_qp(output: &Output) -> (u16, u32) {
    let parse = |line: &str| {
        let (port, qp) = line.strip_prefix("port ")?.split_once(" QP ")?;
        port.parse().ok().zip(qp.parse().ok())
    };
    let found = output.stdout.lines().find_map(parse);
    found.unwrap_or_else(|| panic!("it did not connect\n{output}"))
}

fn trace_names_the_id_addresses_gids_and_qps() {
    let network = Network::new(Topology::ETHERNET);
    let mut pair = cm::start_pair(
        network.server(),
        "rxe-rs run -- cm-peer listen 0.0.0.0 7000",
        network.client(),
        &format!("rxe-rs run --log cm=debug -- {CONNECT}"),
    );
    pair.server.wait_for_stdout(" QP ");
    pair.client.wait_for_stdout(" QP ");
    let (client, server) = (pair.client.stop(), pair.server.stop());
    let ((port, qp), (_, peer_qp)) = (port_and_qp(&client), port_and_qp(&server));
    let facts = format!(
        "local 192.0.2.2:{port}, peer 192.0.2.1:7000, sgid ::ffff:192.0.2.2, \
         dgid ::ffff:192.0.2.1, QP {qp:#x}, peer QP {peer_qp:#x}"
    );
    assert_line(&client, &["sent RTU", &facts]);
    assert_line(&client, &["is Established", &facts]);
    assert_line(
        &server,
        &[&format!("received REQ for port 7000 from QP {qp:#x}")],
    );

    let id = |line: &str| {
        line.split(' ')
            .skip_while(|&word| word != "id")
            .nth(1)?
            .parse::<u64>()
            .ok()
    };
    let ids: Vec<_> = client.trace().into_iter().map(id).collect();
    let is_one_id = ids.iter().all(|id| id.is_some() && *id == ids[0]);
    assert!(is_one_id, "the lines do not name one id\n{client}");
}

fn trace_gives_a_rejects_reason_in_words() {
    let network = Network::new(Topology::OneHost);
    let output = network
        .client()
        .run(&format!("rxe-rs run --log cm=debug -- {CONNECT}"));
    assert_line(
        &output,
        &["received REJ", "reason 8", "nothing listens on that port"],
    );
}

fn nothing_is_traced_unless_asked() {
    let network = Network::new(Topology::OneHost);
    // The one line explains the rejection.
    for (options, lines) in [("", 1), ("--log off", 0), ("--log cm=off", 1)] {
        let output = network
            .client()
            .run(&format!("rxe-rs run {options} -- {CONNECT}"));
        output.assert_exit_code(0).assert_prints("REJECTED");
        assert_eq!(output.stderr.lines().count(), lines, "\n{output}");
    }
}

/// With the default, this would take over a minute and repeat the request more often.
fn short_response_timeout_gives_unreachable() {
    let network = Network::new(Topology::ETHERNET);
    let line = format!("rxe-rs run --log cm=debug --cm-response-timeout 12 -- {CONNECT}");
    let output = network.client().run(&line);
    output.assert_prints("UNREACHABLE status -110");
    // The pause doubles five times on its way from a millisecond to the timeout.
    let requests = steps(&output)
        .iter()
        .filter(|step| *step == "sent REQ")
        .count();
    assert!(
        (2..=16 + 5).contains(&requests),
        "{requests} requests\n{output}"
    );
}

fn bad_settings_exit_with_2() {
    let host = Host::offline();
    for (option, value) in [
        ("--log", "loud"),
        ("--log", "qp=debug"),
        ("--cm-response-timeout", "32"),
        ("--cm-response-timeout", "soon"),
    ] {
        let output = host.run(&format!("rxe-rs run {option} {value} -- echo started"));
        output.assert_exit_code(2).assert_message(&[value]);
        assert!(output.stdout.is_empty(), "the program started\n{output}");
    }
}
