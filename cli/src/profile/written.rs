//! A profile in TOML.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use toml::{Spanned, Value};

use super::likeness::Profile;
use crate::user_file::{UserFile, plain};

/// Each with whether it is a limit.
struct Entries(Vec<(bool, Spanned<String>, Value)>);

pub fn parse(mut file: UserFile) -> Result<Profile> {
    file.text = without_prompts(&file.text);
    let (mut profile, Entries(entries)) = (Profile::default(), file.toml()?);
    if entries.is_empty() {
        let choices =
            "give name, link-layer, ipv4-gid-index or [limits], or the output of `ibv_devinfo -v`";
        return Err(file.error_at(0, format_args!("the profile sets nothing: {choices}")));
    }
    for (is_limit, key, value) in entries {
        let set = if is_limit {
            Profile::set_limit
        } else {
            Profile::set
        };
        let name = key.get_ref().to_lowercase().replace('_', "-");
        set(&mut profile, &name, &plain(&value))
            .map_err(|problem| file.error_at(key.span().start, problem))?;
    }
    Ok(profile)
}

/// Empties the lines of a terminal that were pasted above and below the file, so that the others
/// keep their numbers.
fn without_prompts(text: &str) -> String {
    let is_word = |text: &str| {
        let is_allowed =
            |letter: char| letter.is_ascii_alphanumeric() || "-_.\"' \t".contains(letter);
        !text.is_empty() && text.chars().all(is_allowed)
    };
    let is_toml = |line: &&str| {
        let line = line.split('#').next().unwrap_or_default().trim();
        let table = || line.strip_prefix('[')?.strip_suffix(']');
        line.split_once('=')
            .map(|(key, _)| key)
            .or_else(table)
            .is_some_and(is_word)
    };
    let is_prompt = |line: &&str| {
        !line.trim_start().starts_with('#') && line.contains(['$', '#', '%', '>', '❯', '➜', '»'])
    };
    let mut lines = Vec::from_iter(text.lines());
    if let Some((first, last)) = lines
        .iter()
        .position(is_toml)
        .zip(lines.iter().rposition(is_toml))
    {
        let above = lines[..first]
            .iter()
            .rposition(is_prompt)
            .map_or(0, |index| index + 1);
        // A prompt may have several lines, which come again below.
        let repeats = |line: &&str| !line.trim().is_empty() && lines[..above].contains(line);
        let below = (lines[last + 1..].iter()).position(|line| is_prompt(line) || repeats(line));
        lines.truncate(below.map_or(usize::MAX, |offset| last + 1 + offset));
        lines[..above].fill("");
    }
    lines.join("\n")
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a profile")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            if key.get_ref().eq_ignore_ascii_case("limits") {
                let limits: BTreeMap<_, _> = map.next_value()?;
                (self.0).extend(limits.into_iter().map(|(name, value)| (true, name, value)));
            } else {
                self.0.push((false, key, map.next_value()?));
            }
        }
        Ok(self)
    }
}
