//! What sysfs says about the device.

use std::path::{Path, PathBuf};

use rxe_rs_provider::{Device, Gid, limits};
use rxe_rs_verbs_abi::ucma::RDMA_USER_CM_ABI_VERSION;
use rxe_rs_verbs_abi::uverbs::IB_USER_VERBS_ABI_VERSION;

use crate::device::{NAME, NODE, PORT};

pub const CLASSES: [&str; 2] = ["class/infiniband", "class/infiniband_verbs"];
const CM_ABI_VERSION: &str = "class/misc/rdma_cm/abi_version";

/// A path below `/sys`, and its text. Reading one without text fails with EINVAL.
pub type Attribute = (PathBuf, Option<String>);

pub fn is_ours(path: &Path) -> bool {
    let [devices, nodes] = CLASSES.map(Path::new);
    path.starts_with(devices.join(NAME))
        || path.starts_with(nodes.join(NODE))
        || path == nodes.join("abi_version")
        || path == Path::new(CM_ABI_VERSION)
}

fn attribute(path: String, text: Option<impl std::fmt::Display>) -> Attribute {
    (path.into(), text.map(|text| format!("{text}\n")))
}

/// Those that are the same for every process, and so can be read from the shared tree.
pub fn constant_attributes() -> Vec<Attribute> {
    let [devices, nodes] = CLASSES;
    let mut all = vec![attribute(
        format!("{nodes}/abi_version"),
        Some(IB_USER_VERBS_ABI_VERSION),
    )];
    all.push(attribute(
        CM_ABI_VERSION.into(),
        Some(RDMA_USER_CM_ABI_VERSION),
    ));
    for node in [
        format!("{nodes}/{NODE}"),
        format!("{devices}/{NAME}/device/infiniband_verbs/{NODE}"),
    ] {
        // The device number is that of the node's stand-in.
        let files = [("ibdev", NAME), ("dev", "1:3"), ("abi_version", "1")];
        all.extend(files.map(|(name, text)| attribute(format!("{node}/{name}"), Some(text))));
    }
    let files = [
        ("node_type", "1: CA"),
        ("node_desc", NAME),
        ("fw_ver", env!("CARGO_PKG_VERSION")),
        ("ports/1/link_layer", "Ethernet"),
        ("ports/1/pkeys/0", "0xffff"),
    ];
    all.extend(files.map(|(name, text)| attribute(format!("{devices}/{NAME}/{name}"), Some(text))));
    all
}

pub fn attributes(device: &Device) -> Vec<Attribute> {
    let root = format!("{}/{NAME}", CLASSES[0]);
    let port = device.port();
    let mut all = constant_attributes();
    for name in ["node_guid", "sys_image_guid"] {
        all.push(attribute(
            format!("{root}/{name}"),
            Some(hex_groups(&port.guid.to_be_bytes())),
        ));
    }
    let mut add = |name: String, text: Option<&str>| {
        all.push(attribute(format!("{root}/ports/{PORT}/{name}"), text))
    };
    add(
        "state".into(),
        Some(if port.is_up { "4: ACTIVE" } else { "1: DOWN" }),
    );
    for index in 0..limits::GIDS {
        let gid = port.gids.get(index);
        add(
            format!("gids/{index}"),
            Some(&hex_groups(&gid.unwrap_or(&Gid::default()).0)),
        );
        add(format!("gid_attrs/types/{index}"), gid.map(|_| "RoCE v2"));
        add(
            format!("gid_attrs/ndevs/{index}"),
            gid.map(|_| port.netdev.as_str()),
        );
    }
    for (name, count) in Device::COUNTERS
        .iter()
        .zip(device.counters().unwrap_or_default())
    {
        add(format!("hw_counters/{name}"), Some(&count.to_string()));
    }
    all
}

fn hex_groups(bytes: &[u8]) -> String {
    let groups = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&group| format!("{:04x}", u16::from_be_bytes(group)));
    groups.collect::<Vec<_>>().join(":")
}
