//! Has the C compiler check every declared size, offset and constant against the installed headers.

use std::process::{Command, Output};

use rxe_rs_verbs_abi::layout::Layout;
use rxe_rs_verbs_abi::{uverbs, verbs};

const HEADERS: [&str; 4] = [
    "stddef.h",
    "infiniband/verbs.h",
    "rdma/ib_user_verbs.h",
    "rdma/rdma_netlink.h",
];

fn compile(claims: impl Iterator<Item = String>) -> Output {
    let includes = HEADERS
        .iter()
        .map(|header| format!("#include <{header}>\n"));
    let assertions = claims.map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
    let source = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    std::fs::write(&source, includes.chain(assertions).collect::<String>()).unwrap();
    Command::new("cc")
        .arg("-fsyntax-only")
        .arg(source.path())
        .output()
        .expect("cc runs")
}

fn layout_claims(layout: &Layout) -> impl Iterator<Item = String> {
    let Layout {
        c_type,
        size,
        may_grow,
        fields,
    } = *layout;
    let fields = fields.iter().filter(|(name, ..)| !name.starts_with('_')).map(move |(name, offset, size)| {
        format!("offsetof({c_type}, {name}) == {offset} && sizeof((({c_type} *)0)->{name}) == {size}")
    });
    fields.chain([format!(
        "sizeof({c_type}) {} {size}",
        if may_grow { ">=" } else { "==" }
    )])
}

#[test]
fn layouts_and_constants_match_the_headers() {
    let layouts = [verbs::LAYOUTS, uverbs::LAYOUTS]
        .into_iter()
        .flatten()
        .flat_map(layout_claims);
    let constants = [verbs::CONSTANTS, uverbs::CONSTANTS].into_iter().flatten();
    let output =
        compile(layouts.chain(constants.map(|(name, value)| format!("{name} == {value}"))));
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn a_wrong_offset_is_caught() {
    let wrong = Layout {
        c_type: "struct ibv_sge",
        size: 16,
        may_grow: false,
        fields: &[("lkey", 8, 4)],
    };
    let output = compile(layout_claims(&wrong));
    assert!(String::from_utf8_lossy(&output.stderr).contains("lkey) == 8"));
    assert!(!output.status.success());
}
