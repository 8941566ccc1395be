//! `rxe-rs fabric`: breaks and mends a cluster's links and hosts.

use std::time::Duration;

use anyhow::Result;
use rxe_rs_control::LaneStatus;
use rxe_rs_settings::cluster::{Cluster, DESCRIPTION, HostState, Shape};
use rxe_rs_settings::{parse_probability, parse_time};

use super::report::{RATE_UNITS, Report};
use super::{network, power};
use crate::output::{print, usage};
use crate::{hosts, options, shared_file};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Silently lose every packet between two hosts
    Cut {
        a: String,
        b: String,
        /// Only those from A to B
        #[arg(long)]
        one_way: bool,
    },
    /// End the cuts and shapes between two hosts, or between all
    Heal {
        #[arg(requires = "b")]
        a: Option<String>,
        b: Option<String>,
    },
    /// Give the RDMA packets between two hosts a delay, a loss or a rate, in place of any earlier
    #[command(group = clap::ArgGroup::new("qualities").required(true).multiple(true))]
    Shape {
        a: String,
        b: String,
        /// One way, in each direction, such as 5ms
        #[arg(long, group = "qualities", value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
        delay: Option<Duration>,
        /// The share of packets that are lost, such as 1%
        #[arg(long, group = "qualities", value_name = "SHARE", value_parser = parse_probability, allow_hyphen_values = true)]
        loss: Option<f64>,
        /// In each direction, such as 100mbit
        #[arg(long, group = "qualities", value_parser = parse_rate, allow_hyphen_values = true)]
        rate: Option<u64>,
    },
    /// Pull a host's cable
    Down { host: String },
    /// Put a host's cable back, or its power
    Up { host: String },
    /// Cut a host's power, so that its processes end and its peers hear nothing
    Kill { host: String },
    /// List the hosts, the cuts and the shapes
    Show {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

fn parse_rate(text: &str) -> Result<u64, &'static str> {
    let text = text.to_lowercase();
    let in_unit = |(unit, size): (&str, f64)| {
        Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * size)
    };
    let rate = RATE_UNITS.into_iter().find_map(in_unit);
    (rate
        .filter(|rate| (1e3..=1e12).contains(rate))
        .map(|rate| rate.round() as u64))
    .ok_or("from 1kbit to 1000gbit, with a unit: bit, kbit, mbit or gbit")
}

pub fn execute(action: &Action) -> Result<()> {
    let file = hosts::directory()?.join(DESCRIPTION);
    if let Action::Show { json } = action {
        return print(&Report::new(&hosts::cluster()?), *json);
    }
    let _lock = shared_file::lock(&file)?;
    let old = hosts::cluster()?;
    let new = changed(old.clone(), action)?;
    shared_file::replace(&file, &new)?;
    for &way in old.cuts.symmetric_difference(&new.cuts) {
        network::set_cut(&new, way, new.cuts.contains(&way))?;
    }
    let udp_port = options::parse(&Vec::new())?.udp_port;
    for (place, host) in new.hosts.iter().enumerate() {
        let has_changed = host.state != old.hosts[place].state;
        if has_changed {
            network::set_link(&new, place, host.state == HostState::Up)?;
        }
        let inbound = |cluster: &Cluster, source| {
            (
                cluster.cuts.contains(&(source, place)),
                cluster.shape(source, place),
            )
        };
        if has_changed && host.state == HostState::Killed {
            power::cut(host)?;
        } else if has_changed
            || (0..new.hosts.len()).any(|source| inbound(&old, source) != inbound(&new, source))
        {
            // A process takes in the change before it answers.
            hosts::in_network(host.descriptors[0], || Ok(LaneStatus::gather(udp_port)?))?;
        }
    }
    Ok(())
}

fn changed(mut cluster: Cluster, action: &Action) -> Result<Cluster> {
    let find = |name: &str| cluster.find(name).map_err(usage);
    let pair = |a: &str, b: &str| match (find(a)?, find(b)?) {
        (a, b) if a == b => Err(usage("name two different hosts")),
        different => Ok(different),
    };
    match action {
        Action::Cut { a, b, one_way } => {
            let (a, b) = pair(a, b)?;
            cluster.cuts.insert((a, b));
            cluster.cuts.extend((!one_way).then_some((b, a)));
        }
        Action::Heal { a, b } => {
            let named = a
                .as_ref()
                .zip(b.as_ref())
                .map(|(a, b)| pair(a, b))
                .transpose()?;
            let stays = |a, b| named.is_some_and(|named| named != (a, b) && named != (b, a));
            cluster.cuts.retain(|&(a, b)| stays(a, b));
            cluster.shapes.retain(|&([a, b], _)| stays(a, b));
        }
        Action::Shape {
            a,
            b,
            delay,
            loss,
            rate,
        } => {
            let (a, b) = pair(a, b)?;
            let ends = [a.min(b), a.max(b)];
            let shape = Shape {
                delay: delay.unwrap_or_default(),
                loss: loss.unwrap_or_default(),
                bits_per_second: *rate,
            };
            cluster.shapes.retain(|(other, _)| *other != ends);
            cluster
                .shapes
                .extend((shape != Shape::default()).then_some((ends, shape)));
        }
        Action::Down { host } | Action::Up { host } | Action::Kill { host } => {
            let place = find(host)?;
            let state = &mut cluster.hosts[place].state;
            *state = match action {
                Action::Up { .. } => HostState::Up,
                Action::Down { .. } if *state != HostState::Killed => HostState::Down,
                _ => HostState::Killed,
            };
        }
        Action::Show { .. } => {}
    }
    Ok(cluster)
}
