//! What sysfs says about the device.

use std::path::{Path, PathBuf};

use rxe_rs_provider::{Device, Gid, limits};
use rxe_rs_verbs_abi::ucma::RDMA_USER_CM_ABI_VERSION;
use rxe_rs_verbs_abi::uverbs::IB_USER_VERBS_ABI_VERSION;

use crate::device::{NAME, NODE, PORT, PORT_CAPABILITIES};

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

/// Only opening these by their full path gives their text.
pub fn is_live(path: &Path) -> bool {
    path.parent()
        .is_some_and(|directory| directory.ends_with("hw_counters"))
}

pub fn attributes(device: &Device) -> Vec<Attribute> {
    let ([devices, nodes], port) = (CLASSES, device.port());
    let root = format!("{devices}/{NAME}");
    let mut all = vec![
        attribute(
            format!("{nodes}/abi_version"),
            Some(IB_USER_VERBS_ABI_VERSION),
        ),
        attribute(CM_ABI_VERSION.into(), Some(RDMA_USER_CM_ABI_VERSION)),
    ];
    let mut add = |directory: &str, files: &[(&str, &str)]| {
        all.extend(
            files
                .iter()
                .map(|(name, text)| attribute(format!("{directory}/{name}"), Some(text))),
        );
    };
    for node in [
        format!("{nodes}/{NODE}"),
        format!("{root}/device/infiniband_verbs/{NODE}"),
    ] {
        // The device number is that of the node's stand-in.
        add(
            &node,
            &[("ibdev", NAME), ("dev", "1:3"), ("abi_version", "1")],
        );
    }
    let guid = hex_groups(&port.guid.to_be_bytes());
    add(
        &root,
        &[
            ("node_type", "1: CA"),
            ("node_desc", NAME),
            ("node_guid", &guid),
            ("sys_image_guid", &guid),
            ("fw_ver", env!("CARGO_PKG_VERSION")),
            ("parent", &port.netdev),
            ("device/numa_node", "-1"),
        ],
    );
    add(
        &format!("{root}/device/net/{}", port.netdev),
        &[
            ("ifindex", &port.ifindex.to_string()),
            ("dev_id", "0x0"),
            ("dev_port", "0"),
        ],
    );
    let root = format!("{root}/ports/{PORT}");
    add(
        &root,
        &[
            ("state", if port.is_up { "4: ACTIVE" } else { "1: DOWN" }),
            (
                "phys_state",
                if port.is_up {
                    "5: LinkUp"
                } else {
                    "3: Disabled"
                },
            ),
            ("link_layer", "Ethernet"),
            ("rate", "40 Gb/sec (4X QDR)"),
            ("cap_mask", &format!("{PORT_CAPABILITIES:#010x}")),
            ("lid", "0x0"),
            ("lid_mask_count", "0"),
            ("sm_lid", "0x0"),
            ("sm_sl", "0"),
            ("pkeys/0", "0xffff"),
        ],
    );
    for (name, count) in Device::COUNTERS
        .iter()
        .zip(device.counters().unwrap_or_default())
    {
        add(
            &format!("{root}/hw_counters"),
            &[(name, &count.to_string())],
        );
    }
    for index in 0..limits::GIDS {
        let gid = port.gids.get(index);
        all.extend([
            attribute(
                format!("{root}/gids/{index}"),
                Some(hex_groups(&gid.unwrap_or(&Gid::default()).0)),
            ),
            attribute(
                format!("{root}/gid_attrs/types/{index}"),
                gid.map(|_| "RoCE v2"),
            ),
            attribute(
                format!("{root}/gid_attrs/ndevs/{index}"),
                gid.map(|_| &port.netdev),
            ),
        ]);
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
