//! `<rdma/ib_user_verbs.h>`: what libibverbs says to the kernel without asking a provider.

c_structs! {
    derive (zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable);

    struct ib_uverbs_cmd_hdr { command: u32, in_words: u16, out_words: u16 }

    struct ib_uverbs_create_comp_channel { response: u64 }

    struct ib_uverbs_create_comp_channel_resp { fd: u32 }

    struct ib_uverbs_comp_event_desc { cq_handle: u64 }

    struct ib_uverbs_async_event_desc { element: u64, event_type: u32, reserved: u32 }
}

c_constants! {
    IB_USER_VERBS_ABI_VERSION: u32 = 6;
    IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: u32 = 17;
}
