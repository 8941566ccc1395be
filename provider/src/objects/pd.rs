//! Protection domains and XRC domains.

use std::sync::Arc;

use rxe_rs_transport::Domain;

use crate::engine::Locked;
use crate::{Context, Error, limits};

pub struct ProtectionDomain(pub(super) Arc<Pd>);

/// XRC target QPs deliver to the SRQs of their own domain. It does not reach other processes.
pub struct XrcDomain(pub(super) Arc<Pd>);

pub(super) struct Pd {
    pub context: Context,
    pub number: u32,
    /// The domain that this one is an alias of.
    original: Option<Arc<Pd>>,
}

impl Context {
    pub fn alloc_pd(&self) -> Result<ProtectionDomain, Error> {
        let domains = &mut self.device().driver().lock_quietly()?.resources.domains;
        limits::check_room("PDs", domains.len(), limits::PDS)?;
        Ok(ProtectionDomain(Arc::new(Pd {
            context: self.clone(),
            number: domains.insert(()) as u32,
            original: None,
        })))
    }

    pub fn open_xrc_domain(&self) -> Result<XrcDomain, Error> {
        Ok(XrcDomain(self.alloc_pd()?.0))
    }
}

impl Pd {
    pub fn lock(&self) -> Result<Locked<'_>, Error> {
        self.context.device().driver().lock_quietly()
    }

    /// For an access by no QP.
    pub fn domain(&self) -> Domain {
        Domain {
            pd: self.number,
            ..Domain::default()
        }
    }

    fn alias(self: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self {
            context: self.context.clone(),
            number: self.number,
            original: Some(self.clone()),
        })
    }
}

impl ProtectionDomain {
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Another handle to the same protection, which counts its own users.
    pub fn alias(&self) -> Self {
        Self(self.0.alias())
    }

    /// Whether any object or alias that was made from it is left.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl XrcDomain {
    /// Another handle to the same domain, which counts its own users.
    pub fn alias(&self) -> Self {
        Self(self.0.alias())
    }

    /// Whether any QP, SRQ or alias that was made from it is left.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        if self.original.is_none()
            && let Ok(mut engine) = self.lock()
        {
            engine.resources.domains.remove(self.number as usize);
        }
    }
}
