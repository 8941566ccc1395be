//! The processes whose memory the lane's QPs may reach directly.

use std::sync::Arc;
use std::time::Duration;

use rxe_rs_link::{Capture, PeerId, ServedRow, Site, SiteMap};
use rxe_rs_memory::{Exposure, Invitation, Neighbour};
use rxe_rs_transport::Instant;

/// A view of a neighbour's region goes once it has been idle for this long, or at most twice as long.
const VIEW_IDLE_TIME: Duration = Duration::from_millis(500);

/// A neighbour whose directory is open.
pub(crate) struct Acquaintance {
    pub neighbour: Neighbour,
    /// The counters of the neighbour's port, if that is another host's.
    pub port: Option<ServedRow>,
    /// The neighbour's capture. The outer `Option` is `None` until we have tried to open it.
    capture: Option<Option<Capture>>,
}

impl Acquaintance {
    #[inline]
    pub fn capture(&mut self) -> Option<&mut Capture> {
        let (path, interface) = self.neighbour.capture()?;
        let join = || Capture::join(path(), interface);
        self.capture.get_or_insert_with(join).as_mut()
    }
}

/// Fetches the invitation of a lane on another host, and the counters of its port.
pub type FetchInvitation = Box<dyn Fn(Site) -> Option<(Invitation, ServedRow)> + Send>;

enum Known {
    /// A neighbour whose directory is not open yet.
    Invited(Invitation),
    /// A neighbour on another host, whose invitation is fetched when it is needed.
    Elsewhere,
    Open(Box<Acquaintance>),
    Closed,
}

#[derive(Default)]
pub struct Neighbours {
    /// What our device shows its neighbours, once the lane has joined the network.
    pub exposure: Option<Arc<Exposure>>,
    pub fetch_invitation: Option<FetchInvitation>,
    known: SiteMap<(PeerId, Known)>,
    /// When to drop the idle views. It is `None` while there are no views.
    pub(crate) sweep_at: Option<Instant>,
}

impl Neighbours {
    pub fn meet(&mut self, member: PeerId, site: Site, invitation: Option<Invitation>) {
        *self.known.place(site) = invitation.map(|it| (member, Known::Invited(it)));
    }

    /// Notes the reader of our ring to another host, unless it is known already.
    pub fn meet_elsewhere(&mut self, reader: PeerId, site: Site) {
        let place = self.known.place(site);
        place.take_if(|(known, _)| *known != reader);
        place.get_or_insert((reader, Known::Elsewhere));
    }

    pub fn note_departure(&mut self, member: PeerId) {
        self.known.remove_if(|(known, _)| *known == member);
    }

    /// Starts the timer if a copy has left us with a view of the memory at this site.
    #[inline]
    pub(crate) fn watch_views(&mut self, site: Site, now: Instant) {
        if self.sweep_at.is_none()
            && let Some((_, Known::Open(at))) = self.known.get_mut(site)
            && at.neighbour.has_views()
        {
            self.sweep_at = Some(now + VIEW_IDLE_TIME);
        }
    }

    #[inline]
    pub(crate) fn handle_timer(&mut self, now: Instant) {
        if self.sweep_at.is_some_and(|at| at <= now) {
            self.drop_idle_views(now);
        }
    }

    #[cold]
    fn drop_idle_views(&mut self, now: Instant) {
        let mut has_views = false;
        for (_, known) in self.known.values_mut() {
            if let Known::Open(at) = known {
                at.neighbour.drop_idle_views();
                has_views |= at.neighbour.has_views();
            }
        }
        self.sweep_at = has_views.then(|| now + VIEW_IDLE_TIME);
    }

    /// Our own exposure, and the neighbour at this site. The first call opens its directory.
    #[inline]
    pub(crate) fn find(&mut self, site: Site) -> Option<(&Exposure, &mut Acquaintance)> {
        let own = self.exposure.as_deref()?;
        let (_, known) = self.known.get_mut(site)?;
        if matches!(known, Known::Invited(_) | Known::Elsewhere) {
            let opened = open(known, site, own, self.fetch_invitation.as_ref());
            *known = opened.map_or(Known::Closed, Known::Open);
        }
        match known {
            Known::Open(acquaintance) => Some((own, acquaintance)),
            _ => None,
        }
    }
}

#[cold]
fn open(
    known: &Known,
    site: Site,
    own: &Exposure,
    fetch: Option<&FetchInvitation>,
) -> Option<Box<Acquaintance>> {
    let (invitation, port) = match *known {
        Known::Invited(invitation) => (invitation, None),
        _ => fetch?(site).map(|(invitation, port)| (invitation, Some(port)))?,
    };
    Some(Box::new(Acquaintance {
        neighbour: Neighbour::open(invitation, own).ok()?,
        port,
        capture: None,
    }))
}
