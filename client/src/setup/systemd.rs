//! Asks and orders systemd.

use std::path::Path;
use std::process::Command;

use oblique_service::{Context, Failure};

pub(super) fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub(super) fn systemctl(arguments: &[&str]) -> Result<String, Failure> {
    run("systemctl", arguments)
}

/// Returns what the program prints, untranslated.
pub(super) fn run(program: &str, arguments: &[&str]) -> Result<String, Failure> {
    let output =
        Command::new(program).args(arguments).env("LC_ALL", "C").output().context(program)?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        return Ok(text(&output.stdout));
    }
    Err(Failure::new(text(&output.stderr)).within(format!("{program} {}", arguments.join(" "))))
}

pub(super) fn property(unit: &str, name: &str) -> Result<String, Failure> {
    systemctl(&["show", "--value", "--property", name, unit])
}

pub(super) fn is_active(unit: &str) -> Result<bool, Failure> {
    Ok(property(unit, "ActiveState")? == "active")
}

/// Returns the last error that a unit's program has printed since `unix_time`.
pub(super) fn last_error(unit: &str, unix_time: u64) -> Option<String> {
    let since = format!("--since=@{unix_time}");
    let output = Command::new("journalctl").args(["--output=cat", &since, "--unit", unit]).output();
    let log = String::from_utf8_lossy(&output.ok()?.stdout).into_owned();
    log.lines().rev().find_map(|line| line.strip_prefix("error: ")).map(str::to_owned)
}
