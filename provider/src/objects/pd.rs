//! Protection domains.

use std::sync::Arc;

use rxe_rs_transport::Domain;

use crate::{Context, Error, limits};

pub struct ProtectionDomain(pub(super) Arc<Pd>);

pub(super) struct Pd {
    pub context: Context,
    pub domain: Domain,
}

impl Context {
    pub fn alloc_pd(&self) -> Result<ProtectionDomain, Error> {
        let domains = &mut self.device().driver().lock_quietly()?.resources.domains;
        limits::check_room("PDs", domains.len(), limits::PDS)?;
        let domain = Domain(domains.insert(()) as u32);
        Ok(ProtectionDomain(Arc::new(Pd {
            context: self.clone(),
            domain,
        })))
    }
}

impl ProtectionDomain {
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Whether any MR, QP, SRQ or AH of it is left.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        if let Ok(mut engine) = self.context.device().driver().lock_quietly() {
            engine.resources.domains.remove(self.domain.0 as usize);
        }
    }
}
