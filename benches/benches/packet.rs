//! What one packet costs to parse, build and checksum.

use std::hint::black_box;
use std::net::IpAddr;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use rxe_rs_packet::{
    Envelope, Headers, Opcode, Operation, Packet, Position, Psn, Qpn, Reth, Service, icrc,
};

const PAYLOADS: [usize; 3] = [64, 1024, 4096];

fn envelope() -> Envelope {
    let address = IpAddr::from([10, 0, 0, 1]).into();
    Envelope {
        source: address,
        destination: address,
        ..Envelope::default()
    }
}

fn headers(payload_len: usize) -> Headers {
    let opcode = Opcode::new(Service::Rc, Operation::Write, Position::Only).unwrap();
    let reth = Reth {
        address: 0x1000.into(),
        rkey: 1.into(),
        len: (payload_len as u32).into(),
    };
    Headers::new(opcode, Qpn::new(0x1234), Psn::new(1), payload_len).with(reth)
}

fn sealed(payload_len: usize) -> Vec<u8> {
    let headers = headers(payload_len);
    let mut packet = vec![0xa5; headers.packet_len()];
    headers.emit(&mut packet);
    icrc::seal(&envelope(), &mut packet);
    packet
}

fn parse_and_build(criterion: &mut Criterion) {
    let mut packet = sealed(1024);
    criterion.bench_function("parse", |bencher| {
        bencher.iter(|| {
            Packet::parse(black_box(&packet))
                .unwrap()
                .get::<Reth>()
                .map(|reth| reth.len.get())
        })
    });
    criterion.bench_function("build", |bencher| {
        bencher.iter(|| headers(black_box(1024)).emit(black_box(&mut packet)).len())
    });
}

fn checksum(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("icrc");
    for payload_len in PAYLOADS {
        let packet = sealed(payload_len);
        group.throughput(Throughput::Bytes(packet.len() as u64));
        for (name, id) in [("expected id", 0), ("solved id", 999)] {
            let envelope = Envelope { id, ..envelope() };
            group.bench_function(BenchmarkId::new(name, payload_len), |bencher| {
                bencher.iter(|| icrc::verify(&envelope, black_box(&packet)).unwrap())
            });
        }
    }
}

criterion_group!(benches, parse_and_build, checksum);
criterion_main!(benches);
