//! Lanes whose link is a list of packets.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use rxe_rs_lane::{Completions, Lane, Owner};
use rxe_rs_link::{Build, Ledger, Link, Outbound, Reach, Slot, envelope_of};
use rxe_rs_os::EventQueue;
use rxe_rs_packet::{Envelope, Gid, Mtu, Packet, Qpn, Service};
use rxe_rs_transport::{
    Action, AttributeMask, Attributes, Capacity, Completion, Counter, CqId, Fault, Path, Payload,
    QpSpec, SendFlags, SendRequest, State,
};

/// As many packets as one send takes.
const ROOM: usize = 24;
pub const DEPTH: u32 = 64;

pub type Sent = (Envelope, Vec<u8>);

#[derive(Default)]
pub struct ListLink {
    packets: Vec<Sent>,
    pub unread: Option<Range<u64>>,
}

impl Link for ListLink {
    fn room(&self) -> usize {
        ROOM - self.packets.len()
    }

    fn admit_acks(&mut self) {}

    fn push(&mut self, packet: Outbound, _: &mut Ledger, build: impl Build) -> Result<(), Fault> {
        let mut bytes = vec![0; packet.len];
        build(&mut bytes, None)?;
        self.packets.push((envelope_of(packet.path, 0, 0), bytes));
        Ok(())
    }

    fn is_on_this_host(&self, _: Gid) -> bool {
        false
    }

    /// The window is then the smallest.
    fn buffer_of(&mut self, _: Gid, _: Qpn) -> usize {
        0
    }

    fn pace(
        &mut self,
        _: (Gid, Qpn),
        _: rxe_rs_transport::Mark,
        _: u64,
        _: Instant,
    ) -> Result<bool, Instant> {
        Ok(false)
    }

    fn room_at(&mut self, _: Qpn) -> usize {
        usize::MAX
    }

    fn room_for_run(&mut self, _: Outbound) -> usize {
        0
    }

    fn unread(&mut self, _: Gid, _: Qpn) -> Option<Range<u64>> {
        self.unread.clone()
    }

    fn reach(&self, _: &Path, _: Instant) -> Option<Reach> {
        None
    }
}

pub fn address(host: u8) -> Gid {
    IpAddr::from(Ipv4Addr::new(192, 0, 2, host)).into()
}

/// All of its QPs complete on one CQ.
pub struct Node {
    pub lane: Lane<ListLink>,
    pub cq: Arc<Completions>,
    pub address: Gid,
}

impl Node {
    pub fn new(host: u8, now: Instant) -> Self {
        let events = Arc::new(EventQueue::new().unwrap());
        let cq = Arc::new(Completions::new(Owner { events, tag: 0 }, None));
        cq.resize(4095, 4095).unwrap();
        let mut lane = Lane::new(ListLink::default(), Arc::default(), now);
        lane.start(Slot(1), [host.into(); 4], 1 << 16);
        lane.resources.set_cq(CqId(0), Some(cq.clone()));
        Self {
            lane,
            cq,
            address: address(host),
        }
    }

    pub fn create(&mut self, service: Service) -> Qpn {
        let spec = QpSpec {
            service,
            xrc_domain: None,
            send_cq: Some(CqId(0)),
            receive_cq: Some(CqId(0)),
            signal_all: true,
            capacity: Capacity {
                sends: DEPTH,
                receives: DEPTH,
                ..Capacity::default()
            },
            ..QpSpec::xrc_target(0, Mtu::M1024)
        };
        self.lane.qps.create(spec, self.cq.owner.clone())
    }

    pub fn connect(&mut self, qpn: Qpn, host: Gid, dest_qp: Qpn) {
        let service = self.lane.qps.get(qpn).unwrap().spec().service;
        let mut attributes = Attributes::default();
        (attributes.path.source, attributes.path.destination) = (self.address, host);
        (attributes.dest_qp, attributes.timeout, attributes.retries) = (dest_qp, 12, 7);
        for state in [State::Init, State::ReadyToReceive, State::ReadyToSend] {
            attributes.state = state;
            let mask = AttributeMask::to_reach(service, state).unwrap();
            self.lane.modify_qp(qpn, &attributes, mask).unwrap();
        }
    }

    /// Each message carries its id as immediate data.
    pub fn send(&mut self, qpn: Qpn, ids: Range<u32>) {
        for id in ids {
            let action = Action::Send {
                immediate: Some(id),
            };
            let request =
                SendRequest::new(id.into(), action, SendFlags::empty(), Payload::Inline(&[]));
            let posted = self
                .lane
                .with_qp(qpn, |qp, host| qp.post_send(&request, host));
            assert_eq!(posted, Some(Ok(())));
        }
    }

    pub fn expect(&mut self, qpn: Qpn, count: u32) {
        (0..count).for_each(|id| self.lane.post_receive(qpn, id.into(), &[]).unwrap());
    }

    /// What leaves at `now`.
    pub fn run(&mut self, now: Instant) -> Vec<Sent> {
        self.lane.resources.ledger.now = now;
        self.lane.handle_timers();
        self.lane.transmit();
        self.lane.acknowledge();
        std::mem::take(&mut self.lane.resources.link.packets)
    }

    pub fn receive(&mut self, packets: impl IntoIterator<Item = Sent>) {
        for (envelope, bytes) in packets {
            self.lane
                .handle_packet(&Packet::parse(&bytes).unwrap(), &bytes, &envelope);
        }
    }

    pub fn poll(&self) -> Vec<Completion> {
        let mut all = Vec::new();
        self.cq
            .pop(usize::MAX, |completion| all.push(*completion))
            .unwrap();
        all
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.lane.resources.ledger.get(counter)
    }
}

pub fn pair(a: &mut Node, b: &mut Node, service: Service) -> (Qpn, Qpn) {
    let (near, far) = (a.create(service), b.create(service));
    a.connect(near, b.address, far);
    b.connect(far, a.address, near);
    (near, far)
}
