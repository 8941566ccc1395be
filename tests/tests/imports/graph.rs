//! Which of a crate's files needs which, and the cycles among them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::iter;
use std::path::Path;

use crate::modules::{self, Module};

/// For each file, the files that it needs, each with one path that shows why.
type Graph<'a> = BTreeMap<&'a Path, BTreeMap<&'a Path, String>>;

#[derive(Clone, Copy)]
enum Target {
    Module(usize),
    /// An item that this module defines.
    Item(usize),
}

/// Describes each cycle and each glob import in the crate whose root file this is.
pub fn faults(root: &Path) -> Vec<String> {
    let modules = modules::read_crate(root);
    let folder = root.parent().expect("a file has a folder");
    let name = |file: &Path| {
        file.strip_prefix(folder)
            .unwrap_or(file)
            .display()
            .to_string()
    };
    let mut faults = Vec::new();
    for (index, module) in modules.iter().enumerate() {
        for glob in &module.globs {
            let path = [&glob[..], &["self".into()]].concat();
            if let Some(Target::Module(_)) = resolve(&modules, index, &path) {
                faults.push(format!(
                    "{} imports {}::*",
                    name(&module.file),
                    glob.join("::")
                ));
            }
        }
    }
    let graph = graph(&modules);
    let cycles = graph.keys().filter_map(|file| shortest_cycle(&graph, file));
    for cycle in BTreeSet::from_iter(cycles) {
        let mut text = name(cycle[0]);
        for (from, to) in iter::zip(&cycle, cycle.iter().cycle().skip(1)) {
            text += &format!(" -> {} ({})", name(to), graph[from][to]);
        }
        faults.push(text);
    }
    faults
}

fn graph(modules: &[Module]) -> Graph<'_> {
    let mut graph = Graph::new();
    for (index, module) in modules.iter().enumerate() {
        let definer = |path: &Vec<String>| match resolve(modules, index, path)? {
            Target::Item(definer) => Some((definer, path.join("::"))),
            Target::Module(_) => None,
        };
        let is_descendant = |other: usize| {
            iter::successors(Some(other), |&it| modules[it].parent).any(|it| it == index)
        };
        let mentions = module
            .mentions
            .iter()
            .chain(&module.globs)
            .filter_map(definer);
        let reexports = module.reexports.iter().filter_map(definer);
        let reexports = reexports.filter(|&(definer, _)| !is_descendant(definer));
        // A macro can be in scope with no import.
        let calls = module.macro_calls.iter();
        let calls = calls.filter(|&name| !module.macros.contains(name));
        let calls =
            calls.filter_map(|name| Some((macro_definer(modules, name)?, format!("{name}!"))));
        let needs = graph.entry(&module.file).or_default();
        for (definer, reason) in mentions.chain(reexports).chain(calls) {
            if modules[definer].file != module.file {
                needs.entry(&modules[definer].file).or_insert(reason);
            }
        }
    }
    graph
}

fn macro_definer(modules: &[Module], name: &str) -> Option<usize> {
    modules.iter().position(|it| it.macros.contains(name))
}

/// Follows a path through re-exports. It is `None` if it leads to another crate.
fn resolve(modules: &[Module], mut at: usize, path: &[String]) -> Option<Target> {
    for (position, name) in path.iter().enumerate() {
        let (module, is_last) = (&modules[at], position + 1 == path.len());
        // A function may share its name with the module or crate that it comes from.
        let binds = |(bound, path): &&(String, Vec<String>)| {
            bound == name && (path[0] != *name || is_last && path.len() > 1)
        };
        let (child, import) = (module.children.get(name), module.imports.iter().find(binds));
        at = match (name.as_str(), child, import) {
            ("crate", ..) => 0,
            ("self", ..) => at,
            ("super", ..) => module.parent?,
            (_, Some(&child), _) if !is_last || import.is_none() => child,
            (_, _, Some((_, path))) => match resolve(modules, at, path)? {
                Target::Module(module) => module,
                item => return Some(item),
            },
            _ if position == 0 => return None,
            _ if at == 0 => return Some(Target::Item(macro_definer(modules, name).unwrap_or(at))),
            _ => return Some(Target::Item(at)),
        };
    }
    Some(Target::Module(at))
}

/// The result starts at its least file, so that each cycle has one spelling.
fn shortest_cycle<'a>(graph: &Graph<'a>, start: &'a Path) -> Option<Vec<&'a Path>> {
    let mut seen = BTreeSet::new();
    let mut trails = VecDeque::from([vec![start]]);
    while let Some(mut trail) = trails.pop_front() {
        for &next in graph[trail.last()?].keys() {
            if next == start {
                let least = (0..trail.len()).min_by_key(|&index| trail[index])?;
                trail.rotate_left(least);
                return Some(trail);
            }
            if seen.insert(next) {
                trails.push_back([&trail[..], &[next]].concat());
            }
        }
    }
    None
}
