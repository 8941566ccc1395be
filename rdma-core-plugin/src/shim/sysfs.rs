//! What sysfs says about the devices.

use std::path::{Path, PathBuf};

use rxe_rs_provider::{Device, Gid, Port};
use rxe_rs_verbs_abi::ucma::RDMA_USER_CM_ABI_VERSION;
use rxe_rs_verbs_abi::umad::IB_USER_MAD_ABI_VERSION;
use rxe_rs_verbs_abi::uverbs::IB_USER_VERBS_ABI_VERSION;

use crate::device::{self, PORT};

pub const DEVICES: &str = "class/infiniband";
pub const VERBS_NODES: &str = "class/infiniband_verbs";
pub const MAD_NODES: &str = "class/infiniband_mad";
const VERSIONS: [(&str, u32); 3] = [
    (VERBS_NODES, IB_USER_VERBS_ABI_VERSION),
    (MAD_NODES, IB_USER_MAD_ABI_VERSION),
    ("class/misc/rdma_cm", RDMA_USER_CM_ABI_VERSION),
];
/// The number of the nodes' stand-in.
const DEVICE_NUMBER: &str = "1:3";
/// In the order of [`rxe_rs_provider::internal::PortCounters`].
const COUNTED: [&str; 5] = [
    "port_xmit_data",
    "port_rcv_data",
    "port_xmit_packets",
    "port_rcv_packets",
    "port_rcv_errors",
];
/// These count what cannot happen on our port. Monitors read them all the same.
const ALWAYS_ZERO: &str = "symbol_error link_error_recovery link_downed VL15_dropped \
    port_rcv_remote_physical_errors port_rcv_switch_relay_errors port_xmit_discards \
    port_xmit_constraint_errors port_rcv_constraint_errors local_link_integrity_errors \
    excessive_buffer_overrun_errors port_xmit_wait";

/// A path below `/sys`, and its text. Reading one without text fails with EINVAL.
pub type Attribute = (PathBuf, Option<String>);

pub fn is_ours(path: &Path, devices: &[Device]) -> bool {
    let is_of = |index: usize| {
        let entries = [
            (DEVICES, devices[index].name().into()),
            (VERBS_NODES, device::verbs_node(index)),
            (MAD_NODES, device::mad_node(index)),
        ];
        (entries.iter()).any(|(class, name)| path.starts_with(Path::new(class).join(name)))
    };
    (0..devices.len()).any(is_of) || versions().any(|(version, _)| version == path)
}

fn attribute(directory: &str, name: &str, text: Option<impl std::fmt::Display>) -> Attribute {
    (
        Path::new(directory).join(name),
        text.map(|text| format!("{text}\n")),
    )
}

fn versions() -> impl Iterator<Item = Attribute> {
    let version = |(class, number)| attribute(class, "abi_version", Some(number));
    VERSIONS.into_iter().map(version)
}

pub fn is_counter(path: &Path) -> bool {
    path.parent()
        .is_some_and(|parent| parent.ends_with("counters") || parent.ends_with("hw_counters"))
}

/// `verbs_nodes` has each device's node. Counters take time to read, and so are given only if wanted.
pub fn attributes(
    devices: &[Device],
    verbs_nodes: &[String],
    has_counters: bool,
) -> Vec<Attribute> {
    let mut all: Vec<_> = versions().collect();
    for (index, (device, node)) in devices.iter().zip(verbs_nodes).enumerate() {
        let root = format!("{DEVICES}/{}", device.name());
        let port_root = format!("{root}/ports/{PORT}");
        all.extend(of_device(&root, index, device.name(), node, &device.port()));
        all.extend(of_port(&port_root, &device.port()));
        if has_counters {
            all.extend(counters(&port_root, device));
        }
    }
    all
}

fn files(directory: &str, files: &[(&str, &str)]) -> Vec<Attribute> {
    let file = |&(name, text)| attribute(directory, name, Some(text));
    files.iter().map(file).collect()
}

fn of_device(
    root: &str,
    index: usize,
    name: &str,
    verbs_node: &str,
    port: &Port,
) -> Vec<Attribute> {
    let guid = hex_groups(&port.guid.to_be_bytes());
    let node = [
        ("ibdev", name),
        ("dev", DEVICE_NUMBER),
        ("abi_version", "1"),
    ];
    [
        files(&format!("{VERBS_NODES}/{verbs_node}"), &node),
        files(
            &format!("{root}/device/infiniband_verbs/{verbs_node}"),
            &node,
        ),
        files(
            &format!("{MAD_NODES}/{}", device::mad_node(index)),
            &[node[0], node[1], ("port", &PORT.to_string())],
        ),
        files(
            root,
            &[
                ("node_type", "1: CA"),
                ("node_desc", &port.description()),
                ("node_guid", &guid),
                ("sys_image_guid", &guid),
                ("fw_ver", env!("CARGO_PKG_VERSION")),
                ("parent", &port.netdev),
                ("device/numa_node", "-1"),
            ],
        ),
        files(
            &format!("{root}/device/net/{}", port.netdev),
            &[
                ("ifindex", &port.ifindex.to_string()),
                ("dev_id", "0x0"),
                ("dev_port", "0"),
            ],
        ),
    ]
    .concat()
}

fn of_port(root: &str, port: &Port) -> Vec<Attribute> {
    let (state, physical_state) = match port.is_up {
        true => ("4: ACTIVE", "5: LinkUp"),
        false => ("1: DOWN", "3: Disabled"),
    };
    let mut all = files(
        root,
        &[
            ("state", state),
            ("phys_state", physical_state),
            ("link_layer", "Ethernet"),
            ("rate", "40 Gb/sec (4X QDR)"),
            ("cap_mask", &format!("{:#010x}", Port::CAPABILITIES)),
            ("lid", "0x0"),
            ("lid_mask_count", "0"),
            ("sm_lid", "0x0"),
            ("sm_sl", "0"),
            ("pkeys/0", "0xffff"),
        ],
    );
    for index in 0..port.gid_table_len {
        let gid = port.gids.get(index);
        let text = hex_groups(&gid.unwrap_or(&Gid::default()).0);
        all.extend([
            attribute(root, &format!("gids/{index}"), Some(text)),
            attribute(
                root,
                &format!("gid_attrs/types/{index}"),
                gid.map(|_| "RoCE v2"),
            ),
            attribute(
                root,
                &format!("gid_attrs/ndevs/{index}"),
                port.gid_netdev(index).map(|(name, _)| name),
            ),
        ]);
    }
    all
}

fn counters(root: &str, device: &Device) -> Vec<Attribute> {
    let port = device.port_counters();
    let counts = port.traffic.into_iter().chain([port.receive_errors]);
    let standard = (COUNTED.into_iter().zip(counts))
        .chain(ALWAYS_ZERO.split_whitespace().map(|name| (name, 0)))
        .map(|(name, count)| attribute(root, &format!("counters/{name}"), Some(count)));
    let own = (Device::COUNTERS.iter().zip(device.counters()))
        .map(|(name, count)| attribute(root, &format!("hw_counters/{name}"), Some(count)));
    standard.chain(own).collect()
}

fn hex_groups(bytes: &[u8]) -> String {
    let groups = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&group| format!("{:04x}", u16::from_be_bytes(group)));
    groups.collect::<Vec<_>>().join(":")
}
