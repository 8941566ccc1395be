//! All that the control plane's lock guards, and what it sends through the first lane.

use std::sync::Arc;
use std::time::Duration;

use rxe_rs_link::{Addresses, Capture, Faults, KnownPorts, Prober};
use rxe_rs_memory::Exposure;
use rxe_rs_packet::mad::{Mad, QP1};
use rxe_rs_packet::{Bth, Deth, Headers, Opcode, Operation, Position, Psn, Service, icrc};
use rxe_rs_progress::{LANES, Lanes};
use rxe_rs_settings::Settings;
use rxe_rs_transport::Instant;
use zerocopy::IntoBytes;

use crate::cm::ids::Cm;

use crate::inventory::InventoryReport;
use crate::mad::address::MadAddress;
use crate::mad::agents::Agents;
use crate::mad::node::Node;
use crate::sharing::member::Member;
use crate::xrc::loans::Xrc;

/// How soon to try again when MADs are left unsent.
const UNSENT_PAUSE: Duration = Duration::from_micros(200);
/// MADs have no flow control, so after a burst they leave no faster than a receiver takes them.
const MAD_INTERVAL: Duration = Duration::from_micros(10);
const MAD_BURST: u32 = 256;
const MAD_PACKET_LEN: usize = Bth::LEN + size_of::<Deth>() + size_of::<Mad>() + icrc::LEN;

pub struct Plane {
    pub now: Instant,
    pub cm: Cm,
    pub agents: Agents,
    pub xrc: Xrc,
    pub lanes: Arc<Lanes>,
    pub addresses: Addresses,
    pub faults: Arc<Faults>,
    /// Each lane's membership of the port, once it has joined. The first acts for the device.
    pub members: [Option<Member>; LANES],
    /// What we show our neighbours for direct access, from when the first lane has joined.
    pub exposure: Option<Arc<Exposure>>,
    /// When the MADs sent so far would all have left, at one in each `MAD_INTERVAL`.
    paced_until: Instant,
    /// It is opened when the first connection to another host needs probing.
    prober: Option<Prober>,
    /// The capture for the packets that the lanes have left to the control plane.
    pub capture: Option<Capture>,
    pub report_inventory: Box<dyn Fn() -> InventoryReport + Send>,
    /// When the meters that `rxe-rs top` has started are to stop.
    pub metering_ends: Option<Instant>,
}

fn build(to: MadAddress, mad: &Mad) -> [u8; MAD_PACKET_LEN] {
    let opcode = Opcode::new(Service::Ud, Operation::Send, Position::Only).expect("UD has SEND");
    let headers = Headers::new(opcode, to.qpn, Psn::default(), size_of::<Mad>()).with(Deth {
        qkey: to.qkey.into(),
        source_qp: QP1.get().into(),
    });
    let mut packet = [0; _];
    headers.emit(&mut packet).copy_from_slice(mad.as_bytes());
    packet
}

impl Plane {
    pub fn new(
        settings: &Settings,
        (all, own): (&KnownPorts, usize),
        faults: Arc<Faults>,
        lanes: Arc<Lanes>,
        report_inventory: impl Fn() -> InventoryReport + Send + 'static,
    ) -> Self {
        Self {
            now: rxe_rs_link::now(),
            cm: Cm::new(settings, all.clone()),
            agents: Agents::new(Node {
                known: all.of_device(own).clone(),
                udp_port: settings.udp_port,
                is_discoverable: settings.discoverable,
                cluster: settings.cluster.clone(),
            }),
            xrc: Xrc::default(),
            lanes,
            addresses: Addresses::new(all, own),
            faults,
            members: Default::default(),
            exposure: None,
            paced_until: rxe_rs_link::now(),
            prober: None,
            capture: None,
            report_inventory: Box::new(report_inventory),
            metering_ends: None,
        }
    }

    pub fn has_mads(&self) -> bool {
        self.cm.has_output() || !self.agents.outgoing.is_empty()
    }

    /// Sends the MADs that are queued, as far as the lane has room.
    pub fn flush(&mut self) {
        self.paced_until = self.paced_until.max(self.now);
        let latest = self.now + MAD_BURST * MAD_INTERVAL;
        while self.has_mads() && self.paced_until < latest {
            let had_room = self.lanes.driver(0).run(|engine| {
                let lane = engine.lane();
                // A peer must see its last completion before it is disconnected.
                lane.acknowledge();
                let had_room = lane.egress().room() != 0;
                let mut next = || {
                    let of_cm = self.cm.next_mad();
                    let of_cm = of_cm.map(|(path, mad)| (path, MadAddress::management(None), mad));
                    of_cm.or_else(|| self.agents.outgoing.pop_front())
                };
                while lane.egress().room() != 0
                    && self.paced_until < latest
                    && let Some((path, to, mad)) = next()
                {
                    self.paced_until += MAD_INTERVAL;
                    lane.send_mad(&path, to.qpn, &build(to, &mad));
                }
                had_room
            });
            if !had_room.unwrap_or(false) {
                return;
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let members = self.members.iter().flatten().map(Member::deadline);
        let unsent = self.has_mads().then(|| self.now + UNSENT_PAUSE);
        let others = [
            unsent,
            self.cm.deadline(),
            self.agents.deadline(),
            self.metering_ends,
        ];
        members.chain(others).flatten().min()
    }

    pub fn handle_timers(&mut self) {
        let now = self.now;
        (self.members.iter_mut().flatten()).for_each(|member| member.handle_timer(now));
        self.agents.handle_timers(now);
        if self.metering_ends.take_if(|at| *at <= now).is_some() {
            self.lanes.stop_meters();
        }
        if self.cm.deadline().is_some_and(|at| at <= now) {
            self.cm.finish_resolving(now);
            self.cm.probe_neighbours_again(now);
            self.cm.handle_timers(now);
        }
        if self.cm.is_time_to_probe(now) {
            let prober = (self.prober).get_or_insert_with(|| Prober::new(self.addresses.clone()));
            for probe in self.cm.next_probes(&prober.take_closed_ports(), now) {
                let packet = build(MadAddress::management(None), &probe.mad);
                prober.send(&probe.path, probe.udp_port, &packet, now);
            }
        }
    }
}
