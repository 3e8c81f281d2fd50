//! Running programs, and ending them when a test ends.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::eventually;

/// One of Oblique's programs, from the build that is running or from `$OBLIQUE_PROGRAMS`.
pub fn program(name: &str) -> Command {
    let beside_us = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let folder = std::env::var_os("OBLIQUE_PROGRAMS").map(|folder| crate::project().join(folder));
    Command::new(folder.unwrap_or_else(beside_us).join(name))
}

/// Runs a command to its end: the exit status, stdout and stderr.
pub fn output(command: &mut Command) -> (i32, String, String) {
    let done = command
        .stdin(Stdio::null())
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    (done.status.code().unwrap_or(-1), text(&done.stdout), text(&done.stderr))
}

/// The stdout of a command that must succeed.
#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let (status, stdout, stderr) = output(command);
    assert_eq!(status, 0, "{command:?}\n{stdout}\n{stderr}");
    stdout
}

/// A child that ends with its owner. Its output is shown if the test fails.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, log: log.to_owned() }
    }

    /// Starts it and waits until it takes TCP connections at `address`.
    pub fn listening(command: &mut Command, log: &Path, address: std::net::SocketAddr) -> Self {
        let mut process = Self::start(command, log);
        eventually(&format!("{:?} to listen", command.get_program()), || {
            assert!(process.child.try_wait().unwrap().is_none(), "{command:?} has exited");
            std::net::TcpStream::connect(address).is_ok()
        });
        process
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its output, with every line that it has logged so far.
    pub fn log(&self) -> String {
        // A daemon's `log` thread sleeps only when it has written all that it was given.
        let is_writing = |task: std::fs::DirEntry| {
            let stat = std::fs::read_to_string(task.path().join("stat")).unwrap_or_default();
            stat.contains(" (log) R ") || stat.contains(" (log) D ")
        };
        let tasks =
            || std::fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten();
        eventually("the log", || !tasks().flatten().any(is_writing));
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The word after the last `marker` in the log, once there is one.
    pub fn logged(&self, marker: &str) -> String {
        eventually(marker, || self.log().contains(marker));
        let log = self.log();
        let (_, rest) = log.rsplit_once(marker).unwrap();
        rest.split_whitespace().next().unwrap().trim_matches('"').to_owned()
    }

    /// Sends `TERM`, `INT`, `HUP`, `USR2`, `STOP`, `CONT` or `KILL`.
    pub fn signal(&self, name: &str) {
        let signal = match name {
            "TERM" => Signal::TERM,
            "INT" => Signal::INT,
            "HUP" => Signal::HUP,
            "USR2" => Signal::USR2,
            "STOP" => Signal::STOP,
            "CONT" => Signal::CONT,
            "KILL" => Signal::KILL,
            _ => panic!("no signal {name}"),
        };
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("an exit", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// User and system time so far, in seconds.
    pub fn cpu(&self) -> f64 {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        let on_cpu = |task: std::fs::DirEntry| {
            let schedstat = std::fs::read_to_string(task.path().join("schedstat")).ok()?;
            schedstat.split(' ').next()?.parse::<f64>().ok()
        };
        tasks.filter_map(on_cpu).sum::<f64>() / 1e9
    }

    /// Resident memory, in bytes.
    pub fn memory(&self) -> f64 {
        let statm = std::fs::read_to_string(format!("/proc/{}/statm", self.pid())).unwrap();
        statm.split(' ').nth(1).unwrap().parse::<f64>().unwrap() * rustix::param::page_size() as f64
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.log());
        }
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            // Asked first, so that a server takes its own children with it.
            self.signal("TERM");
            for _ in 0..100 {
                if self.child.try_wait().is_ok_and(|status| status.is_some()) {
                    return;
                }
                crate::sleep_ms(5);
            }
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
