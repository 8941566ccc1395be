//! What a shell's `-c` line does to `LD_PRELOAD`.

use super::step::{Loss, Step};

/// A command may follow each of these.
const KEYWORDS: [&str; 9] = [
    "!", "{", "if", "then", "elif", "else", "while", "until", "do",
];

pub fn step(arguments: &[String]) -> Option<Step> {
    let is_dash_c =
        |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    // After a script's name, the options are the script's.
    arguments.first().filter(|word| word.starts_with('-'))?;
    let line = arguments
        .iter()
        .skip_while(|word| !is_dash_c(word))
        .find(|word| !word.starts_with('-'))?;
    // A line that reads the variable is taken to keep it, and a here-document may hold any text.
    if ["$LD_PRELOAD", "${LD_PRELOAD", "<<"]
        .iter()
        .any(|it| line.contains(it))
    {
        return None;
    }
    let mut commands = Vec::new();
    for command in simple_commands(line) {
        let words = shlex::split(command)?;
        let is_program = |word: &String| !word.contains('=') && !KEYWORDS.contains(&word.as_str());
        let start = words.iter().position(is_program).unwrap_or(words.len());
        let (mut assignments, command) = words.split_at(start);
        match command.first().map(String::as_str) {
            Some("export" | "declare" | "typeset") => assignments = command,
            Some("unset") if command.iter().any(|name| name == "LD_PRELOAD") => {
                return Some(Step::Loses(Loss::Dropped("unset".into())));
            }
            Some("env") => {
                if let loses @ Some(Step::Loses(_)) = super::env::step(&command[1..]) {
                    return loses;
                }
            }
            _ => {}
        }
        if let Some(word) = assignments.iter().find(|it| it.starts_with("LD_PRELOAD=")) {
            return Some(Step::Loses(Loss::Replaced(word.clone())));
        }
        commands.extend((!command.is_empty()).then(|| command.to_vec()));
    }
    // One command of several, such as a `sudo` that sets the machine up, may need no device.
    let [only] = commands.try_into().ok()?;
    Some(Step::Starts(only))
}

/// Cuts a line at its operators, but not within quotes, comments or redirections.
fn simple_commands(line: &str) -> impl Iterator<Item = &str> {
    let (mut closer, mut is_escaped, mut previous) = (None, false, ' ');
    line.split(move |character| {
        let before = std::mem::replace(&mut previous, character);
        match (closer, character) {
            _ if is_escaped => is_escaped = false,
            (None | Some('"'), '\\') => is_escaped = true,
            (Some(wanted), _) if wanted == character => {
                closer = None;
                return character == '\n';
            }
            (None, '\'' | '"' | '`') => closer = Some(character),
            (None, '#') if before.is_whitespace() => closer = Some('\n'),
            (None, '&') if "<>".contains(before) => {}
            (None, ';' | '&' | '|' | '(' | ')' | '\n') => return true,
            _ => {}
        }
        false
    })
}
