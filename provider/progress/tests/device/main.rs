//! Whole devices in one thread and in virtual time: their lanes, rings, direct access and a lossy wire.
//!
//! Only the system calls that move datagrams, and the threads, are played by the test. `SEEDS=10000`
//! runs more seeds than the usual few hundred, and `SEED=N` runs one.

#![allow(unsafe_code)]

mod cluster;
mod interlude;
mod model;
mod process;
mod scenarios;
mod views;
mod wire;
mod words;
mod world;

use rxe_rs_transport::Counter;

#[test]
fn memory_and_completions_follow_the_model_whatever_happens_to_processes_and_qps() {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(300), |seed| seed..seed + 1);
    let mut totals = [0; Counter::NAMES.len()];
    for seed in seeds.clone() {
        // A failing test shows its output, whose last line then names the seed.
        println!("seed {seed}");
        (totals.iter_mut().zip(world::run(seed))).for_each(|(total, count)| *total += count);
    }
    println!("{:?}", Vec::from_iter(Counter::NAMES.iter().zip(totals)));
    let paths = [
        Counter::DirectRequest,
        Counter::LocalSent,
        Counter::Retransmit,
        Counter::RnrSent,
        Counter::InjectedDrop,
    ];
    let untaken = paths.into_iter().find(|&path| totals[path as usize] == 0);
    assert!(
        seeds.count() < 100 || untaken.is_none(),
        "no seed has counted {untaken:?}"
    );
}
