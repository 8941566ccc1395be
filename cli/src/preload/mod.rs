//! Foreseeing that a command will lose the plugin, which reaches programs through `LD_PRELOAD`.
//!
//! It follows the command through the programs that start others. When in doubt it says nothing.

mod env;
mod executable;
mod shell;
mod step;

use std::ffi::OsString;
use std::path::Path;

use crate::plugin;
use executable::Executable;
use step::{Loss, Step};

const USER_CHANGERS: [&str; 5] = ["sudo", "sudo-rs", "doas", "pkexec", "run0"];
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];
/// Each runs a program that its arguments name, in the same environment.
const WRAPPERS: [&str; 10] = [
    "exec", "time", "timeout", "nice", "ionice", "chrt", "nohup", "setsid", "taskset", "stdbuf",
];
/// A script may be its own interpreter.
const MOST_STEPS: u32 = 16;

pub fn loss(command: &[OsString]) -> Option<Loss> {
    let words = command.iter().map(|word| word.to_string_lossy().into());
    let mut words: Vec<String> = words.collect();
    for _ in 0..MOST_STEPS {
        let (program, arguments) = words.split_first()?;
        match step(program, arguments)? {
            Step::Loses(loss) => return (!restores_plugin(arguments)).then_some(loss),
            Step::Starts(next) => words = next,
        }
    }
    None
}

fn step(program: &str, arguments: &[String]) -> Option<Step> {
    let name = Path::new(program).file_name()?.to_str()?;
    if WRAPPERS.contains(&name) {
        let start = arguments.iter().position(|it| which::which(it).is_ok())?;
        return Some(Step::Starts(arguments[start..].into()));
    }
    let path = which::which(program).ok()?;
    let dropped = |by: String| Some(Step::Loses(Loss::Dropped(by)));
    let given = |options: &[&str]| arguments.iter().find(|it| options.contains(&it.as_str()));
    if USER_CHANGERS.contains(&name) {
        return dropped(name.into());
    }
    let reset = match name {
        "su" | "runuser" => given(&["-", "-l", "--login"]),
        "setpriv" => given(&["--reset-env"]),
        _ => None,
    };
    if let Some(option) = reset {
        return dropped(format!("{name} {option}"));
    }
    match Executable::examine(&path)? {
        Executable::Static => Some(Step::Loses(Loss::Static(path))),
        Executable::Privileged => Some(Step::Loses(Loss::Privileged(path))),
        Executable::Script { interpreter } => Some(Step::Starts(
            [&interpreter[..], &[program.into()], arguments].concat(),
        )),
        Executable::Dynamic if name == "env" => env::step(arguments),
        Executable::Dynamic if SHELLS.contains(&name) => shell::step(arguments),
        Executable::Dynamic => None,
    }
}

/// Whether these arguments name the plugin, or start `rxe-rs` again.
fn restores_plugin(arguments: &[String]) -> bool {
    let line = arguments.join(" ");
    let signs = [plugin::NAME, "rxe-rs run", "rxe-rs env"];
    signs.iter().any(|sign| line.contains(sign))
}
