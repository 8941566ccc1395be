//! What we do only because of another program's bug.

use rxe_rs_transport::Remote;

/// What to add to the explanation of a refused READ.
///
/// UCX 1.22's strong fence reads with the peer's flush key, which only its mlx5 driver makes. On
/// any other device `uct_rc_verbs_ep_flush_remote` (src/uct/ib/rc/verbs/rc_verbs_ep.c) uses the
/// placeholder `UCT_IB_MD_INVALID_FLUSH_RKEY`, as release builds leave out the check for it.
pub fn advice_for_read(from: Remote) -> &'static str {
    match (from.address, from.key.0) {
        (0, 0xff) => {
            "; UCX's fence sends this READ on any device but mlx5: set UCX_FENCE_MODE=weak"
        }
        _ => "",
    }
}
