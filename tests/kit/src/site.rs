//! A temporary folder with a certificate authority, in which Oblique's daemons run.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Pki, Process, free_address, program, web};

/// Every target serves this.
pub const ZONE: &str = "$ORIGIN z.test.\n$TTL 300\n@ SOA ns me 1 1h 1h 1w 60\n@ NS ns\nns A 192.0.2.53\n\
                        www A 192.0.2.1\n*.any A 192.0.2.2\n";

pub struct Site {
    pub pki: Pki,
    folder: TempDir,
}

/// A running daemon.
pub struct Daemon {
    pub process: Process,
    /// HTTPS, or plain DNS for a stub.
    pub address: SocketAddr,
    /// A target's DoT and DoQ.
    pub dot: SocketAddr,
    pub metrics: SocketAddr,
    pub config: PathBuf,
    program: &'static str,
}

impl Default for Site {
    fn default() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let site = Self { pki: Pki::new(folder.path()), folder };
        site.write("z.zone", ZONE);
        site
    }
}

impl Site {
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// One of our programs, to be run in this folder. Arguments are split at spaces outside
    /// single quotes.
    pub fn command(&self, line: &str) -> Command {
        let pieces = line.split('\'').enumerate();
        let mut words = pieces.flat_map(|(index, piece)| match index % 2 {
            0 => piece.split_whitespace().collect(),
            _ => vec![piece],
        });
        let name = words.next().unwrap();
        let mut command =
            if name.starts_with("oblique") { program(name) } else { Command::new(name) };
        command.args(words).current_dir(self.folder());
        command.env("SOFTHSM2_CONF", self.path("softhsm2.conf"));
        command
    }

    /// What `oblique keys` prints for a command that must succeed.
    #[track_caller]
    pub fn keys(&self, arguments: &str) -> String {
        crate::stdout(&mut self.command(&format!("oblique keys {arguments}")))
    }

    /// An authority whose keys `odoh` and `tls` are held by `de` and `at`, and not by `us`.
    pub fn found_fleet(&self) {
        self.found_fleet_with("import tls --file server.key");
    }

    /// The same, with the command that makes the key `tls`.
    pub fn found_fleet_with(&self, make_tls: &str) {
        for command in [
            "init --min-sites 1",
            "issue de region=EU",
            "issue at region=EU",
            "issue us region=NA",
            "generate odoh --kind odoh --preset eu",
            &format!("{make_tls} --preset eu"),
        ] {
            self.keys(command);
        }
    }

    /// A target on the wrapped keys `odoh` and `tls`, which other machines can reach.
    pub fn fleet_target(&self, machine: &str, settings: &str) -> Daemon {
        let defaults = format!(
            "tls.key =\nkeys.store = 'store'\nkeys.machine = '{machine}.machine.json'\nkeys.odoh = 'odoh'\nkeys.tls = 'tls'\n\
             keys.listen = '{}'\nstate-dir = 'state-{machine}'",
            free_address()
        );
        self.target(&overridden(&defaults, settings).join("\n"))
    }

    /// Sends STOP to a machine of the fleet, at a moment when it does not hold the store's lock.
    pub fn stall(&self, machine: &Daemon) {
        let store = std::fs::File::open(self.path("store")).unwrap();
        store.lock().unwrap();
        machine.signal("STOP");
        // A child that another test is forking would keep the lock past a mere close.
        store.unlock().unwrap();
    }

    /// The key process of a machine, at `MACHINE.sock`.
    pub fn key_process(&self, machine: &str) -> Process {
        let log = self.write(&format!("{machine}-keys.log"), "");
        let process = Process::start(
            &mut self.command(&format!(
                "oblique keys serve --machine {machine}.machine.json --socket {machine}.sock"
            )),
            &log,
        );
        crate::eventually("the key process", || process.log().contains("ready"));
        process
    }

    /// The JSON that `oblique-loadtest` prints for a command that must succeed.
    #[track_caller]
    pub fn load_test(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&crate::stdout(
            &mut self.command(&format!("oblique-loadtest {arguments} --json")),
        ))
        .unwrap()
    }

    /// `settings` are dotted keys, one a line, that override the defaults.
    pub fn target(&self, settings: &str) -> Daemon {
        let (address, dot) = (free_address(), free_address());
        let defaults = format!(
            "state-dir = 'state{}'\ndoh.listen = '{address}'\ndot.listen = '{dot}'\ndoh3.listen = '{address}'\ndoq.listen = '{dot}'\nresolver.zones = 'z.zone'\n\
             resolver.forward = '{}'\ndnssec.validate = false\n{TLS}",
            address.port(),
            free_address(),
        );
        self.daemon("oblique-target", address, dot, &defaults, settings)
    }

    /// A proxy that may reach those servers.
    pub fn proxy(&self, targets: &[SocketAddr], settings: &str) -> Daemon {
        let address = free_address();
        let allow: Vec<_> =
            targets.iter().map(|target| format!("localhost:{}", target.port())).collect();
        let defaults = format!(
            "https.listen = '{address}'\nhttp3.listen = '{address}'\ntargets.allow = {allow:?}\ntargets.ca = 'ca.pem'\n{TLS}"
        );
        self.daemon("oblique-proxy", address, address, &defaults, settings)
    }

    /// A stub that pairs each of those proxies with each of those targets.
    pub fn stub(&self, proxies: &[SocketAddr], targets: &[SocketAddr], settings: &str) -> Daemon {
        let address = free_address();
        let parties = |servers: &[SocketAddr]| {
            let party =
                |server: &SocketAddr| format!("{{url = 'https://localhost:{}'}}", server.port());
            servers.iter().map(party).collect::<Vec<_>>().join(", ")
        };
        let defaults = format!(
            "ca = 'ca.pem'\ndns.listen = '{address}'\nroutes.allow-same-operator = true\nproxy = [{}]\ntarget = [{}]",
            parties(proxies),
            parties(targets),
        );
        self.daemon("oblique-client", address, address, &defaults, settings)
    }

    /// A target, a proxy and a stub, each with its settings.
    pub fn chain(&self, [target, proxy, stub]: [&str; 3]) -> [Daemon; 3] {
        let target = self.target(target);
        let proxy = self.proxy(&[target.address], proxy);
        let stub = self.stub(&[proxy.address], &[target.address], stub);
        [target, proxy, stub]
    }

    /// A setting with nothing after its `=` removes the default.
    fn daemon(
        &self,
        name: &'static str,
        address: SocketAddr,
        dot: SocketAddr,
        defaults: &str,
        settings: &str,
    ) -> Daemon {
        let metrics = free_address();
        // Tests share two cores, on which a daemon must not take their load for its own.
        let defaults = format!("{defaults}\nlimits.max-lag = '1m'");
        let stem = format!("{name}-{}", address.port());
        let defaults = format!("{defaults}\nservice.control-socket = '{stem}.sock'");
        let mut lines = overridden(&defaults, settings);
        lines.retain(|line| !line.trim_end().ends_with('='));
        let text = format!("service.metrics = '{metrics}'\n{}\n", lines.join("\n"));
        let config = self.write(&format!("{stem}.toml"), text);
        Daemon {
            process: Daemon::launch(name, &config, metrics),
            address,
            dot,
            metrics,
            config,
            program: name,
        }
    }
}

fn overridden<'a>(defaults: &'a str, settings: &'a str) -> Vec<&'a str> {
    let key = |line: &'a str| line.split('=').next().unwrap().trim();
    defaults
        .lines()
        .filter(|line| !settings.lines().any(|setting| key(setting) == key(line)))
        .chain(settings.lines())
        .collect()
}

impl Daemon {
    fn launch(name: &str, config: &Path, metrics: SocketAddr) -> Process {
        let token_config = config.with_file_name("softhsm2.conf");
        let mut command = program(name);
        // Daemons that shared the user's state folder would share their rules.
        command.env("XDG_STATE_HOME", config.with_extension("state"));
        Process::listening(
            command.arg("--config").arg(config).env("SOFTHSM2_CONF", token_config),
            &config.with_extension("log"),
            metrics,
        )
    }

    pub fn kill(&mut self) {
        self.process.signal("KILL");
        self.process.wait();
    }

    /// Starts it again once it has exited.
    pub fn start_again(&mut self) {
        self.process = Self::launch(self.program, &self.config, self.metrics);
    }

    /// Overrides those settings, sends SIGHUP, and says whether the daemon took them.
    pub fn reload(&self, settings: &str) -> bool {
        let old = std::fs::read_to_string(&self.config).unwrap();
        std::fs::write(&self.config, overridden(&old, settings).join("\n")).unwrap();
        let counts =
            || ["reloaded", "keeping the old config"].map(|line| self.log().matches(line).count());
        let before = counts();
        self.signal("HUP");
        crate::eventually("the reload", || counts() != before);
        let is_taken = counts()[0] > before[0];
        if !is_taken {
            std::fs::write(&self.config, old).unwrap();
        }
        is_taken
    }

    pub fn socket(&self) -> PathBuf {
        self.config.with_extension("sock")
    }

    /// Runs `oblique ctl` against it, and returns the exit status, stdout and stderr.
    pub fn try_ctl(&self, words: &str) -> (i32, String, String) {
        crate::output(&mut self.ctl_command(words))
    }

    /// Returns what `oblique ctl` prints for a command that must succeed.
    #[track_caller]
    pub fn ctl(&self, words: &str) -> String {
        crate::stdout(&mut self.ctl_command(words))
    }

    #[track_caller]
    pub fn ctl_json(&self, words: &str) -> serde_json::Value {
        serde_json::from_str(&self.ctl(&format!("{words} --json"))).unwrap()
    }

    /// Returns its status, whether or not it is ready.
    pub fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.try_ctl("status --json").1).unwrap()
    }

    fn ctl_command(&self, words: &str) -> Command {
        let mut command = program("oblique");
        command.args(["ctl", "--socket"]).arg(self.socket()).args(words.split(' '));
        command
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://localhost:{}{path}", self.address.port())
    }

    #[track_caller]
    pub fn metric(&self, selector: &str) -> f64 {
        web::metric(self.metrics, selector)
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

const TLS: &str = "tls.certificate = 'server.pem'\ntls.key = 'server.key'";
