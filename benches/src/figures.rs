//! Reads what the programs in `benches/c` print: lines of a name and a number.

use anyhow::{Context, Result};

pub fn all<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = f64> + 'a {
    text.lines()
        .filter_map(move |line| line.strip_prefix(name)?.trim().parse().ok())
}

pub fn first(text: &str, name: &str) -> Result<f64> {
    all(text, name)
        .next()
        .with_context(|| format!("there is no {name}; the program printed:\n{text}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_found_by_its_whole_name() {
        let text = "sending\nsent_bytes 9\nsent 4\n";
        assert_eq!(first(text, "sent").unwrap(), 4.0);
        assert!(first(text, "received").is_err());
    }
}
