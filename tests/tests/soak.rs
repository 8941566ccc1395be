//! Checked RC, UC, UD and CM traffic through faults, while processes are stopped and killed and the
//! link flaps. `SOAK_SECONDS` says for how long.

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;
use rxe_rs_tests::{Host, Machine, Network, Process, Signal, Suite, Topology};

const OPTIONS: &str = "--log off --cm-response-timeout 15 --fault drop,p=1% --fault duplicate,p=0.5% \
    --fault reorder,p=0.5%,time=2ms --fault corrupt,p=0.2% --fault ecn,p=0.5%";
const SERVERS: &str = "192.0.2.1 7000 192.0.2.1 7001 192.0.2.2 7000 192.0.2.2 7001";
/// Each with how far it may grow from the second quarter of the run to the last.
const GAUGES: [(&str, usize); 3] = [("KiB", 1024), ("descriptors", 8), ("mappings", 32)];

struct Worker<'a> {
    host: &'a Host,
    line: String,
    process: Process,
    /// The others must last the whole run.
    is_victim: bool,
    samples: Vec<[usize; GAUGES.len()]>,
}

impl Worker<'_> {
    #[track_caller]
    fn assert_running(&mut self) {
        assert!(self.process.status().is_none(), "{}", self.process.stop());
    }

    fn sample(&mut self) {
        self.assert_running();
        let path = |name| format!("/proc/{}/{name}", self.process.id());
        let [status, maps] = ["status", "maps"].map(|name| fs::read_to_string(path(name)).unwrap());
        let mut words = status
            .split_whitespace()
            .skip_while(|&word| word != "RssAnon:");
        let kib = words.nth(1).and_then(|kib| kib.parse().ok()).unwrap_or(0);
        let descriptors = fs::read_dir(path("fd")).unwrap().count();
        self.samples.push([kib, descriptors, maps.lines().count()]);
    }

    /// The least of each quarter counts, as connections come and go.
    fn assert_flat(&self) {
        let quarters = Vec::from_iter(self.samples.chunks(self.samples.len().div_ceil(4)));
        for (index, (unit, slack)) in GAUGES.into_iter().enumerate() {
            let least = Vec::from_iter(
                quarters
                    .iter()
                    .filter_map(|it| it.iter().map(|sample| sample[index]).min()),
            );
            println!("  {unit} by quarter: {least:?}");
            assert!(least[3] <= least[1] + slack, "it grows: {}", self.line);
        }
    }
}

/// What a worker last printed: its checked messages of each kind.
fn totals(process: &Process) -> Vec<u64> {
    let words = Vec::from_iter(
        process
            .stdout()
            .lines()
            .last()
            .unwrap_or("")
            .split(' ')
            .map(str::parse),
    );
    words.into_iter().flatten().collect()
}

fn start(network: &Network) -> Vec<Worker<'_>> {
    let mut workers = Vec::new();
    for (host, datapath) in [(network.server(), "uring"), (network.client(), "mmsg")] {
        for (role, is_victim) in [
            ("7000", false),
            ("7001", true),
            (SERVERS, false),
            (SERVERS, true),
        ] {
            let seed = workers.len();
            let line = format!(
                "env MALLOC_ARENA_MAX=2 rxe-rs run {OPTIONS} --datapath {datapath} --seed {seed} -- soak {role}"
            );
            workers.push(Worker {
                host,
                process: host.spawn(&line),
                line,
                is_victim,
                samples: Vec::new(),
            });
        }
    }
    workers
}

fn no_byte_is_wrong_nothing_hangs_and_nothing_grows() {
    let seconds = std::env::var("SOAK_SECONDS")
        .expect("tests/soak sets it")
        .parse()
        .unwrap();
    let (network, mut random) = (Network::new(Topology::ETHERNET), Rng::with_seed(1));
    let (mut workers, end) = (
        start(&network),
        Instant::now() + Duration::from_secs(seconds),
    );
    let [mut stops, mut kills, mut flaps] = [0; 3];
    while Instant::now() < end {
        thread::sleep(Duration::from_millis(random.u64(100..900)));
        workers.iter_mut().for_each(Worker::sample);
        let pause = Duration::from_millis(random.u64(..1500));
        let worker = random.choice(&mut workers).expect("there are workers");
        match random.u8(..8) {
            0 => {
                worker.host.administer("ip link set net0 down");
                thread::sleep(pause);
                worker.host.administer("ip link set net0 up");
                flaps += 1;
            }
            1..6 if worker.is_victim => {
                worker.assert_running();
                worker.process.stop();
                worker.process = worker.host.spawn(&worker.line);
                kills += 1;
            }
            6.. => {
                worker.process.signal(Signal::STOP);
                thread::sleep(pause);
                worker.process.signal(Signal::CONT);
                stops += 1;
            }
            _ => {}
        }
    }
    println!("\n{stops} stops, {kills} kills and {flaps} flaps");
    for worker in &mut workers {
        let before = totals(&worker.process);
        worker
            .process
            .wait_until("each kind of traffic goes on", |process| {
                let now = totals(process);
                !now.is_empty()
                    && (0..now.len()).all(|kind| now[kind] > *before.get(kind).unwrap_or(&0))
            });
        if !worker.is_victim {
            println!("{}", worker.process.stdout().lines().last().unwrap_or(""));
            worker.assert_flat();
        }
    }
}

fn main() -> ExitCode {
    let mut suite = Suite::default();
    suite.add(no_byte_is_wrong_nothing_hangs_and_nothing_grows);
    suite.run()
}
