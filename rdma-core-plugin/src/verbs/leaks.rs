//! Strict mode's look at what a program leaves behind.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rxe_rs_provider::internal::{Kind, is_strict, report_finding};

use super::object::Objects;
use crate::{lock, shim};

/// The objects of each open context, with the process that opened it.
static OPEN: Mutex<Vec<(u32, Arc<Objects>)>> = Mutex::new(Vec::new());

pub fn watch(objects: &Arc<Objects>) {
    if is_strict() {
        lock(&OPEN).push((std::process::id(), objects.clone()));
    }
}

pub fn check_at_close(objects: &Arc<Objects>) {
    if is_strict() {
        lock(&OPEN).retain(|(_, open)| !Arc::ptr_eq(open, objects));
        report("ibv_close_device", [&**objects], 0);
    }
}

pub fn check_at_exit() {
    let Some(open) = OPEN.try_lock().ok().filter(|_| is_strict()) else {
        return;
    };
    let own = Vec::from_iter(
        open.iter()
            .filter(|(process, _)| *process == std::process::id()),
    );
    if !own.is_empty() {
        report(
            "exit",
            own.iter().map(|(_, objects)| &**objects),
            shim::cm_id_count(),
        );
    }
}

fn report<'a>(when: &'static str, contexts: impl IntoIterator<Item = &'a Objects>, cm_ids: usize) {
    let (mut counts, mut events) = (
        BTreeMap::from_iter((cm_ids != 0).then_some(("CM id", cm_ids))),
        0,
    );
    for objects in contexts
        .into_iter()
        .filter_map(|objects| objects.try_lock().ok())
    {
        for (&address, class) in objects.iter() {
            *counts.entry(class.name).or_default() += 1;
            // SAFETY: the table holds only live objects, each with its own class.
            events += unsafe { (class.unacknowledged)(address) };
        }
    }
    if events != 0 {
        report_finding(Kind::new("unacknowledged", ()), || {
            format!(
                "{events} events were never acknowledged at {when}, and destroying their object would hang: call ibv_ack_cq_events or ibv_ack_async_event for each"
            )
        });
    }
    if !counts.is_empty() {
        let list =
            Vec::from_iter(counts.iter().map(|(name, count)| format!("{count} {name}"))).join(", ");
        report_finding(Kind::new("leak", when), || {
            format!("objects are leaked at {when}: {list}")
        });
    }
}
