//! Prints the outcome of each check.

use std::io::{self, Write};

/// The outcome of one check.
pub enum Verdict {
    Good(String),
    /// What is slower than it could be, and the fix.
    Slow(String, String),
    /// What may not work, and the fix.
    Doubtful(String, String),
    /// What does not work, and the fix.
    Bad(String, String),
}

#[derive(Default)]
pub struct Report {
    pub has_failed: bool,
}

impl Report {
    /// Returns whether the thing works.
    pub fn add(&mut self, subject: &str, verdict: Verdict) -> io::Result<bool> {
        let (mark, text, fix) = match &verdict {
            Verdict::Good(text) => ("ok", text, None),
            Verdict::Slow(text, fix) => ("slow", text, Some(fix)),
            Verdict::Doubtful(text, fix) => ("warn", text, Some(fix)),
            Verdict::Bad(text, fix) => ("FAIL", text, Some(fix)),
        };
        writeln!(io::stdout(), "{mark:5} {subject}: {text}")?;
        (fix.iter()).try_for_each(|fix| writeln!(io::stdout(), "      fix: {fix}"))?;
        let works = !matches!(verdict, Verdict::Bad(..));
        self.has_failed |= !works;
        Ok(works)
    }
}
