//! Shows a direct request to the observers of both ends, as the packets that it stands for.

use rxe_rs_link::{Capture, Origin, Passing, Quota, Site, Transit, envelope_of};
use rxe_rs_memory::RegionCache;
use rxe_rs_os::Milestone;
use rxe_rs_settings::Direction::{In, Out};
use rxe_rs_transport::{Counter, DirectRequest};

use crate::resources::Resources;

/// The counters that the words of a [`rxe_rs_memory::Served`] stand for, in their order.
pub const SERVED_COUNTERS: [Counter; 4] = [
    Counter::Received,
    Counter::ReceivedBytes,
    Counter::Sent,
    Counter::SentBytes,
];

impl Resources {
    /// Copies a part of a request by direct access. It returns `None` if the copy is refused, or if
    /// an injected fault at either end is to strike the request, which must then go as packets.
    pub(crate) fn copy_observed(&mut self, request: &DirectRequest) -> Option<()> {
        let qp = Some(request.attributes).filter(|qp| qp.pkey_index == 0)?;
        let site = self.link.clear_way_to(qp.path.destination, qp.dest_qp)?;
        let copied = self.copy_at(site, request);
        self.neighbours.watch_views(site, self.now);
        copied
    }

    #[inline]
    fn copy_at(&mut self, site: Site, request: &DirectRequest) -> Option<()> {
        let (own, at) = self.neighbours.find(site)?;
        let [asked, answered] = request.traffic();
        let ours: Passing = [(Out, asked), (In, answered)];
        let theirs: Passing = [(In, asked), (Out, answered)];
        let is_spared = Quota::new(own.as_ref()).spares(&ours)
            && Quota::new(at.neighbour.quota()).spares(&theirs);
        (is_spared && self.regions.copy_directly(&mut at.neighbour, request)).then_some(())?;
        if !request.is_last_part() {
            return Some(());
        }
        Milestone::Delivered.reach();
        self.last_traffic = self.now;
        (self.observers.meter.iter_mut()).for_each(|it| it.note_direct_access(request));
        Quota::new(own.as_ref()).count(&ours);
        Quota::new(at.neighbour.quota()).count(&theirs);
        let served = [asked.packets, asked.bytes, answered.packets, answered.bytes];
        at.neighbour.count(served);
        let mut add_theirs = |counter, count| match &at.port {
            Some(port) => port.add(counter, count),
            None => self.counters.add_to_port(counter, count),
        };
        (SERVED_COUNTERS.into_iter().zip(served)).for_each(|(it, count)| add_theirs(it, count));
        add_theirs(Counter::LocalSent, answered.packets);
        for (index, counter) in SERVED_COUNTERS.into_iter().enumerate() {
            // Each count of the target's is our count for the opposite direction.
            (self.counters).add(counter, served[(index + 2) % served.len()]);
        }
        self.counters.add(Counter::LocalSent, asked.packets);
        self.counters.add(Counter::DirectRequest, 1);
        let capture = self.observers.outbound.capture();
        if capture.is_some() || at.capture().is_some() {
            let progress = (at.neighbour).progress(request.domain.qpn, request.attributes);
            let (msn, port) = (progress.map_or(0, |it| it.messages), self.link.udp_port());
            record(request, [capture, at.capture()], &self.regions, msn, port);
        }
        Some(())
    }
}

/// Writes the packets that a direct request stands for to `ends`, which are our capture and the
/// target's. We write to the target's too, because the target may be stopped.
#[cold]
fn record(
    request: &DirectRequest,
    mut ends: [Option<&mut Capture>; 2],
    memory: &RegionCache,
    msn: u32,
    udp_port: u16,
) {
    let paths = [request.attributes.path, request.attributes.path.reversed()];
    for (headers, bytes) in request.packets(msn) {
        let mut packet = vec![0; headers.packet_len()];
        // The copy is done, so our own buffer has the payload even if this is a READ.
        let _ = request.gather(memory, bytes.start, headers.emit(&mut packet));
        let sender = usize::from(headers.opcode().operation.is_response());
        let envelope = envelope_of(&paths[sender], udp_port, udp_port);
        let transit = Transit::new(envelope, Origin::Memory);
        for (end, way) in [(sender, Out), (1 - sender, In)] {
            (ends[end].iter_mut()).for_each(|it| it.record(way, &transit, &packet, None));
        }
    }
}
