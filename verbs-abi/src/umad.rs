//! `<rdma/ib_user_mad.h>`: what libibumad says to the kernel.

c_structs! {
    derive (zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable);

    /// The QP number, Q_Key, LID and flow label are big-endian.
    struct ib_user_mad_hdr {
        id: u32,
        status: u32,
        timeout_ms: u32,
        retries: u32,
        length: u32,
        qpn: u32,
        qkey: u32,
        lid: u16,
        sl: u8,
        path_bits: u8,
        grh_present: u8,
        gid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        gid: [u8; 16],
        flow_label: u32,
        pkey_index: u16,
        reserved: [u8; 6],
    }

    struct ib_user_mad_reg_req {
        id: u32,
        method_mask: [u32; 4],
        qpn: u8,
        mgmt_class: u8,
        mgmt_class_version: u8,
        oui: [u8; 3],
        rmpp_version: u8,
        _padding: u8,
    }

    struct ib_user_mad_reg_req2 {
        id: u32,
        qpn: u32,
        mgmt_class: u8,
        mgmt_class_version: u8,
        res: u16,
        flags: u32,
        method_mask: [u64; 2],
        oui: u32,
        rmpp_version: u8,
        reserved: [u8; 3],
    }
}

c_constants! {
    IB_USER_MAD_ABI_VERSION: u32 = 5;
    IB_USER_MAD_USER_RMPP: u32 = 1;
    IB_USER_MAD_REGISTER_AGENT: u32 = 0xc01c_1b01;
    IB_USER_MAD_UNREGISTER_AGENT: u32 = 0x4004_1b02;
    IB_USER_MAD_ENABLE_PKEY: u32 = 0x1b03;
    IB_USER_MAD_REGISTER_AGENT2: u32 = 0xc028_1b04;
}
