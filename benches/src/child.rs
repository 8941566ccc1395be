//! A child process that has a deadline and cannot outlive the benchmark.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{self, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

pub struct Child {
    name: String,
    process: process::Child,
    /// A file rather than a pipe, so that the child never blocks on a reader.
    output: File,
    deadline: Instant,
}

impl Child {
    /// Starts `command`'s program with its arguments and added variables.
    pub fn spawn(name: &str, command: &Command, time_limit: Duration) -> Result<Self> {
        let output = tempfile::tempfile().context("cannot make a temporary file")?;
        // The parent-death signal covers the exits on which `drop` does not run.
        let process = Command::new("setpriv")
            .args(["--pdeathsig", "KILL", "--"])
            .arg(command.get_program())
            .args(command.get_args())
            .envs(
                command
                    .get_envs()
                    .filter_map(|(key, value)| Some((key, value?))),
            )
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .spawn()
            .context("cannot start setpriv, which util-linux provides")?;
        Ok(Self {
            name: name.to_owned(),
            process,
            output,
            deadline: Instant::now() + time_limit,
        })
    }

    /// Whether it has exited. A failure or a missed deadline is an error that quotes its output.
    pub fn has_finished(&mut self) -> Result<bool> {
        let problem = match self.process.try_wait()? {
            Some(status) if status.success() => return Ok(true),
            None if Instant::now() < self.deadline => return Ok(false),
            Some(status) => format!("failed ({status})"),
            None => "missed its deadline".to_owned(),
        };
        bail!("{} {problem}:\n{}", self.name, self.output()?.trim_end())
    }

    /// Its standard output and standard error so far.
    pub fn output(&self) -> Result<String> {
        let mut bytes = vec![0; self.output.metadata()?.len() as usize];
        self.output.read_exact_at(&mut bytes, 0)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Polls `condition`, seldom enough to leave the measured CPUs alone. The condition must call
/// [`Child::has_finished`], whose deadline ends the wait.
pub fn wait_for(mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    while !condition()? {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Runs a system tool, whose words are split at spaces, and returns its output.
pub fn administer(line: &str) -> Result<String> {
    // An ordinary user's PATH may lack the directories where such tools live.
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new("env");
    command.args(line.split(' ')).env("PATH", path);
    let mut tool = Child::spawn(&format!("`{line}`"), &command, Duration::from_secs(10))?;
    wait_for(|| tool.has_finished())?;
    tool.output()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn shell(script: &str, time_limit: Duration) -> Child {
        Child::spawn("shell", Command::new("sh").args(["-c", script]), time_limit).unwrap()
    }

    #[test]
    fn failure_quotes_both_streams() {
        let mut child = shell("echo out; echo err >&2; exit 3", Duration::from_secs(10));
        let error = wait_for(|| child.has_finished()).unwrap_err();
        assert_eq!(
            error.to_string(),
            "shell failed (exit status: 3):\nout\nerr"
        );
    }

    #[test]
    fn overdue_child_is_reported_and_killed() {
        let mut child = shell("exec sleep 60", Duration::ZERO);
        let entry = format!("/proc/{}", child.process.id());
        let error = wait_for(|| child.has_finished()).unwrap_err();
        assert!(error.to_string().contains("missed its deadline"));
        drop(child);
        assert!(!Path::new(&entry).exists());
    }
}
