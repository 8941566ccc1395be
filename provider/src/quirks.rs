//! What we do only because of another program's bug.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rxe_rs_transport::Remote;

use crate::system::Uncancellable;

/// What to add to the explanation of a refused READ.
///
/// UCX 1.22's strong fence reads with the peer's flush key, which only its mlx5 driver makes. On
/// any other device `uct_rc_verbs_ep_flush_remote` (src/uct/ib/rc/verbs/rc_verbs_ep.c) uses the
/// placeholder `UCT_IB_MD_INVALID_FLUSH_RKEY`, as release builds leave out the check for it.
pub(crate) fn advice_for_read(from: Remote) -> &'static str {
    match (from.address, from.key.0) {
        (0, 0xff) => {
            "; UCX's fence sends this READ on any device but mlx5: set UCX_FENCE_MODE=weak"
        }
        _ => "",
    }
}

/// Whether a post to a full receive queue is no mistake of the program's.
///
/// libfabric 2.6's ofi_rxm replaces the buffer of an unexpected large message twice
/// (`rxm_replace_rx_buf` in prov/rxm/src/rxm_cq.c), and so posts one receive too many. It takes
/// the refusal calmly, and nothing is lost.
pub(crate) fn overfills_receive_queues() -> bool {
    const UNKNOWN: u8 = 2;
    // Not a `OnceLock`, which a child could inherit half set.
    static HAS_LIBFABRIC: AtomicU8 = AtomicU8::new(UNKNOWN);
    if HAS_LIBFABRIC.load(Relaxed) == UNKNOWN {
        let _reads_a_file = Uncancellable::begin();
        let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
        let is_loaded = String::from_utf8_lossy(&maps).contains("/libfabric");
        HAS_LIBFABRIC.store(is_loaded.into(), Relaxed);
    }
    HAS_LIBFABRIC.load(Relaxed) == 1
}
