//! What `env` does to `LD_PRELOAD`.

use clap::Parser;

use super::step::{Loss, Step};

/// The options that can be followed. Any other ends the search.
#[derive(Parser)]
#[command(
    no_binary_name = true,
    infer_long_args = true,
    args_override_self = true
)]
struct Env {
    #[arg(short, long)]
    ignore_environment: bool,
    #[arg(short, long)]
    unset: Vec<String>,
    #[arg(short = 'C', long)]
    chdir: Option<String>,
    #[arg(short = 'S', long, allow_hyphen_values = true)]
    split_string: Option<String>,
    #[arg(trailing_var_arg = true)]
    rest: Vec<String>,
}

pub fn step(arguments: &[String]) -> Option<Step> {
    let env = Env::try_parse_from(arguments).ok()?;
    if let Some(line) = env.split_string.filter(|line| !line.contains('$')) {
        let words = [vec!["env".into()], shlex::split(&line)?, env.rest];
        return Some(Step::Starts(words.concat()));
    }
    let start = (env.rest.iter()).position(|word| word != "-" && !word.contains('='))?;
    let (settings, command) = env.rest.split_at(start);
    let setting = |prefix| settings.iter().rfind(|word| word.starts_with(prefix));
    Some(if let Some(assignment) = setting("LD_PRELOAD=") {
        Step::Loses(Loss::Replaced(format!("env {assignment}")))
    } else if env.ignore_environment || setting("-").is_some() {
        Step::Loses(Loss::Dropped("env -i".into()))
    } else if env.unset.iter().any(|name| name == "LD_PRELOAD") {
        Step::Loses(Loss::Dropped("env -u".into()))
    } else if (env.chdir.is_some() || setting("PATH=").is_some()) && !command[0].starts_with('/') {
        // The name may lead `env` to another file than it would lead us to.
        return None;
    } else {
        Step::Starts(command.into())
    })
}
