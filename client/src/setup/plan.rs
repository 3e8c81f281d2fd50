//! The changes that make the stub this machine's resolver.
//!
//! systemd-resolved sends a name under a link's search domain to that link's servers, whatever its
//! own settings say, and any network can hand out such a domain. So the C library is pointed
//! straight at the stub. Each program that learns the network's resolvers goes on doing so, but
//! writes them to a file that only the stub reads. For the programs that ask systemd-resolved
//! itself, that is told of no network's domains.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use oblique_service::files::read_lossily;
use oblique_service::{Context, Failure, unix_time};
use oblique_upstream::AddressLookup;

use super::choice::Chosen;
use super::file_state::FileState;
use super::record::{Change, Edit, Record};
use super::systemd::{self, is_active, property, run, systemctl};
use super::{CONFIG, RESOLV_CONF, nsswitch};
use crate::config::Config;
use crate::containers;

#[derive(Default)]
pub(super) struct Plan {
    record: Record,
    /// The search domains that will no longer be appended to short names.
    dropped_search: Option<String>,
}

impl Plan {
    pub(super) fn new(chosen: &Chosen, stub: SocketAddr) -> Result<Self, Failure> {
        let mut plan = Self::default();
        if let Some(text) = &chosen.new_text {
            plan.write(CONFIG, text.clone())?;
        }
        let has_resolved = plan.turn_resolved(&chosen.config, stub)?;
        let has_network_manager = plan.turn_network_manager()?;
        plan.turn_dhcp_clients()?;
        if has_resolved || has_network_manager {
            plan.write(unit_path("oblique-vpns@.service"), VPNS_SERVICE.into())?;
            plan.write(unit_path(VPNS), VPNS_SOCKET.into())?;
            plan.enable(VPNS, unit_path(VPNS), "sockets.target")?;
        }
        let address = format!("{}/32", containers::ADDRESS.ip());
        plan.write(unit_path(CONTAINERS), CONTAINERS_SERVICE.replace("ADDRESS", &address))?;
        plan.enable(CONTAINERS, unit_path(CONTAINERS), "sysinit.target")?;
        plan.enable_stub()?;
        if has_resolved {
            plan.turn_networkd()?;
            plan.bypass_resolved()?;
            plan.keep_own_name()?;
        }
        plan.write_resolv_conf(&chosen.config, stub)?;
        Ok(plan)
    }

    pub(super) fn record(&self) -> &Record {
        &self.record
    }

    pub(super) fn carry_out(&self) -> Result<(), Failure> {
        for folder in &self.record.folders {
            fs::create_dir(folder).context(folder.display())?;
            // Under a strict umask, the services could not read their files.
            fs::set_permissions(folder, Permissions::from_mode(0o755)).context(folder.display())?;
        }
        // This one comes last, when nothing would overwrite it any more and the stub is listening.
        let (last, first): (Vec<_>, Vec<_>) =
            self.record.changes.iter().partition(|change| change.path == Path::new(RESOLV_CONF));
        first.iter().try_for_each(|change| change.after.write(&change.path))?;
        systemctl(&["daemon-reload"])?;
        for unit in &self.record.reloaded {
            systemctl(&["try-reload-or-restart", unit.as_str()])?;
        }
        if self.reloads(NETWORK_MANAGER) {
            forget_network_managers_links()?;
        }
        // The unit stays active if something else takes its address away.
        systemctl(&[if containers::has_address() { "start" } else { "restart" }, CONTAINERS])?;
        if self.starts(VPNS) {
            systemctl(&["start", VPNS])?;
        }
        let started_at = unix_time();
        // A reload would take up neither a new address nor a new unit.
        systemctl(&["restart", STUB]).map_err(|error| {
            let cause = systemd::last_error(STUB, started_at);
            cause.map_or(error, |cause| Failure::new(cause).within(STUB))
        })?;
        last.iter().try_for_each(|change| change.after.write(&change.path))
    }

    fn starts(&self, unit: &str) -> bool {
        self.record.started.iter().any(|started| started == unit)
    }

    fn reloads(&self, unit: &str) -> bool {
        self.record.reloaded.iter().any(|reloaded| reloaded == unit)
    }

    /// A few programs ask it over the message bus, so it must ask the stub too. Says if it is there.
    fn turn_resolved(&mut self, config: &Config, stub: SocketAddr) -> Result<bool, Failure> {
        // A Docker that is running already goes on giving containers systemd-resolved's servers.
        let mut text = format!(
            "# For programs that ask systemd-resolved itself.\n[Resolve]\nDNS=\nDNS={} {}\nDomains=\n\
             Domains=~.\nFallbackDNS=\nDNSOverTLS=no\nDNSSEC=no\nLLMNR=no\n",
            stub.ip(),
            containers::ADDRESS.ip()
        );
        if config.dns.listen.iter().any(|own| own.ip().is_unspecified() && own.port() == 53) {
            text += "DNSStubListener=no\n";
        }
        let path = "/etc/systemd/resolved.conf.d/zz-oblique.conf";
        self.add_drop_in(RESOLVED, path, text)
    }

    /// Says whether it is there.
    fn turn_network_manager(&mut self) -> Result<bool, Failure> {
        let text = "# NetworkManager leaves /etc/resolv.conf and systemd-resolved alone.\n\
                    [main]\ndns=default\nrc-manager=unmanaged\nsystemd-resolved=false\n";
        let path = "/etc/NetworkManager/conf.d/zz-oblique.conf";
        self.add_drop_in(NETWORK_MANAGER, path, text.into())
    }

    /// It takes a network's domains only where a file says so, as netplan's do. No one setting
    /// overrides all files.
    fn turn_networkd(&mut self) -> Result<(), Failure> {
        let sections = ["DHCPv4", "DHCPv6", "IPv6AcceptRA"];
        let lines = sections.map(|section| format!("[{section}]\nUseDomains=no\n")).concat();
        let text = format!("# No network may claim names for its own resolver.\n{lines}");
        let folders = ["/etc", "/run", "/lib"].map(|root| format!("{root}/systemd/network"));
        let files = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let with_domains = files.filter(|file| read_lossily(file.path()).contains("UseDomains"));
        let names: BTreeSet<_> = with_domains.map(|file| file.file_name()).collect();
        for name in names.iter().filter_map(|name| name.to_str()?.strip_suffix(".network")) {
            let path = format!("/etc/systemd/network/{name}.network.d/zz-oblique.conf");
            self.add_drop_in("systemd-networkd.service", &path, text.clone())?;
        }
        Ok(())
    }

    fn add_drop_in(&mut self, unit: &str, path: &str, text: String) -> Result<bool, Failure> {
        let is_installed = property(unit, "LoadState")? == "loaded";
        if is_installed && self.write(path, text)? && !self.reloads(unit) {
            self.record.reloaded.push(unit.to_owned());
        }
        Ok(is_installed)
    }

    /// Each of these would write `resolv.conf` again at the next lease.
    fn turn_dhcp_clients(&mut self) -> Result<(), Failure> {
        let comment = "# Only Oblique's stub learns of the network's resolvers.";
        let dhclient_hooks = Path::new("/etc/dhcp/dhclient-enter-hooks.d");
        if dhclient_hooks.is_dir() {
            let text = format!("{comment}\nmake_resolv_conf() {{\n{SAVE_LEASE}}}\n");
            self.write(dhclient_hooks.join("zz-oblique"), text)?;
        }
        if Path::new("/etc/dhcpcd.conf").exists() {
            let lines = format!("{comment}\nskip_hooks=\"$skip_hooks resolv.conf\"\n{SAVE_LEASE}");
            self.append("/etc/dhcpcd.enter-hook", &lines)?;
        }
        let openresolv = "/etc/resolvconf.conf";
        if Path::new(openresolv).exists() {
            self.append(
                openresolv,
                &format!("{comment}\nresolv_conf=/run/resolvconf/resolv.conf\n"),
            )?;
        }
        Ok(())
    }

    fn enable_stub(&mut self) -> Result<(), Failure> {
        let installed = property(STUB, "FragmentPath")?;
        if !installed.is_empty() {
            return self.enable(STUB, installed.into(), "multi-user.target");
        }
        // The service cannot see home folders, so it cannot run the program from just anywhere.
        let program = PROGRAMS.into_iter().find(|path| Path::new(path).exists());
        let program = program.ok_or_else(|| {
            Failure::new("install the package, or copy oblique-client to /usr/local/bin")
        })?;
        self.write(unit_path(STUB), STUB_SERVICE.replace(PROGRAMS[0], program))?;
        self.enable(STUB, unit_path(STUB), "multi-user.target")
    }

    /// Makes the link that `systemctl enable` would, so that it is recorded like any other file.
    fn enable(&mut self, unit: &str, file: PathBuf, target: &str) -> Result<(), Failure> {
        let link = unit_path(&format!("{target}.wants")).join(unit);
        if !link.is_symlink() {
            self.change(link, FileState::link(file), None)?;
        }
        if !is_active(unit)? {
            self.record.started.push(unit.to_owned());
        }
        Ok(())
    }

    fn bypass_resolved(&mut self) -> Result<(), Failure> {
        // Fedora's is a link, which must stay one.
        let Ok(path) = fs::canonicalize(nsswitch::PATH) else { return Ok(()) };
        let now = FileState::read(&path)?;
        let text = text_of(&now, &path)?;
        let Some((old, new)) = nsswitch::without_resolve(text) else { return Ok(()) };
        // A comment above may hold the same words.
        let (head, tail) = text.rsplit_once(old).unwrap_or_default();
        let new = format!("# Before Oblique's setup: {old}\n{new}");
        let after = now.with_text(format!("{head}{new}{tail}"));
        self.change(path, after, Some(Edit { old: old.to_owned(), new })).map(drop)
    }

    /// systemd-resolved answers for the machine's own name, which `sudo` and others look up.
    fn keep_own_name(&mut self) -> Result<(), Failure> {
        let name = read_lossily("/proc/sys/kernel/hostname");
        let name = name.trim();
        let is_named_in = |path: &str, word: &str| {
            read_lossily(path).split_whitespace().any(|found| found.eq_ignore_ascii_case(word))
        };
        if name.is_empty()
            || name.contains('.')
            || is_named_in(HOSTS, name)
            || is_named_in(nsswitch::PATH, "myhostname")
        {
            return Ok(());
        }
        self.append(HOSTS, &format!("127.0.1.1 {name}\n"))
    }

    fn write_resolv_conf(&mut self, config: &Config, stub: SocketAddr) -> Result<(), Failure> {
        let old = read_lossily(RESOLV_CONF);
        // One network's search domain would stay for good, and mark this machine to the target.
        let follows_network = Path::new(RESOLV_CONF).is_symlink()
            || old.contains("Generated by")
            || is_dhclient_running();
        let mut text = format!(
            "# `oblique-client setup --undo` restores the old file.\nnameserver {}\n\
             # The same stub, for containers.\nnameserver {}\n",
            stub.ip(),
            containers::ADDRESS.ip()
        );
        for line in old.lines().map(str::trim) {
            match line.split_once(char::is_whitespace) {
                Some(("search" | "domain", domains)) if follows_network => {
                    self.dropped_search = Some(domains.trim().to_owned()).filter(|it| it != ".");
                }
                Some(("search" | "domain" | "options" | "sortlist", _)) => {
                    text.extend([line, "\n"]);
                }
                _ => {}
            }
        }
        for server in config.system_servers().servers() {
            let scope = match server {
                SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("%{}", v6.scope_id()),
                _ => String::new(),
            };
            text += &format!("{} {}{scope}\n", AddressLookup::DISPLACED, server.ip());
        }
        self.write(RESOLV_CONF, text).map(drop)
    }

    fn append(&mut self, path: &str, lines: &str) -> Result<(), Failure> {
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let now = FileState::read(&path)?;
        let text = text_of(&now, &path)?;
        if text.contains(lines) {
            return Ok(());
        }
        let line_end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        let after = now.with_text(format!("{text}{line_end}{lines}"));
        self.change(path, after, Some(Edit { old: String::new(), new: lines.into() })).map(drop)
    }

    fn write(&mut self, path: impl Into<PathBuf>, text: String) -> Result<bool, Failure> {
        self.change(path.into(), FileState::public(text), None)
    }

    /// Says whether it is a change.
    fn change(
        &mut self,
        path: PathBuf,
        after: FileState,
        edit: Option<Edit>,
    ) -> Result<bool, Failure> {
        let before = FileState::read(&path)?;
        if before == after {
            return Ok(false);
        }
        let missing = path.ancestors().skip(1).take_while(|folder| !folder.exists());
        self.record.folders.extend(missing.map(Path::to_owned));
        self.record.folders.sort();
        self.record.folders.dedup();
        self.record.changes.push(Change { path, before, after, edit });
        Ok(true)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Change { path, before, after, edit } in &self.record.changes {
            let (verb, text) = match (edit, after) {
                (Some(edit), _) => ("Edit", Some(edit.new.as_str())),
                (None, FileState::Link { .. }) => ("Link", None),
                (None, _) if *before == FileState::Absent => ("Write", after.text()),
                (None, _) => ("Replace", after.text()),
            };
            writeln!(f, "{verb} {}", path.display())?;
            let mut lines = text.unwrap_or_default().lines().filter(|line| !line.is_empty());
            lines.try_for_each(|line| writeln!(f, "    {line}"))?;
        }
        self.record.reloaded.iter().try_for_each(|unit| writeln!(f, "Reload {unit}"))?;
        self.record.started.iter().try_for_each(|unit| writeln!(f, "Start {unit}"))?;
        if !self.starts(STUB) {
            writeln!(f, "Restart {STUB}")?;
        }
        match &self.dropped_search {
            Some(domains) => writeln!(
                f,
                "\nShort names will no longer be tried under {domains}.\n\
                 If they should be, add a `search` line to {RESOLV_CONF} afterwards."
            ),
            None => Ok(()),
        }
    }
}

/// systemd-resolved would keep what NetworkManager last told it of each link until the next boot.
fn forget_network_managers_links() -> Result<(), Failure> {
    if is_active(NETWORK_MANAGER)? && is_active(RESOLVED)? {
        let fields = "GENERAL.STATE,GENERAL.IP-IFACE";
        let devices = run("nmcli", &["--get-values", fields, "device", "show"])?;
        // A link that another program has set up is "connected (externally)".
        let links = devices.split("(connected)\n").skip(1).filter_map(|rest| rest.lines().next());
        for link in links.filter(|link| !["", "lo"].contains(link)) {
            run("resolvectl", &["revert", link])?;
        }
    }
    Ok(())
}

/// Debian's dhclient writes `resolv.conf` with no comment that would tell.
fn is_dhclient_running() -> bool {
    let mut processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.any(|it| fs::read(it.path().join("comm")).is_ok_and(|name| name == b"dhclient\n"))
}

fn text_of<'a>(file: &'a FileState, path: &Path) -> Result<&'a str, Failure> {
    let empty = (*file == FileState::Absent).then_some("");
    file.text().or(empty).ok_or_else(|| Failure::new("it is not UTF-8").within(path.display()))
}

pub(crate) fn unit_path(name: &str) -> PathBuf {
    Path::new("/etc/systemd/system").join(name)
}

const HOSTS: &str = "/etc/hosts";
pub(super) const STUB: &str = "oblique-client.service";
const STUB_SERVICE: &str = include_str!("../../../configs/systemd/oblique-client.service");
/// The shipped unit names the first.
const PROGRAMS: [&str; 2] = ["/usr/bin/oblique-client", "/usr/local/bin/oblique-client"];
const RESOLVED: &str = "systemd-resolved.service";
const NETWORK_MANAGER: &str = "NetworkManager.service";
pub(crate) const CONTAINERS: &str = "oblique-containers.service";
const CONTAINERS_SERVICE: &str = include_str!("files/oblique-containers.service");
const VPNS: &str = "oblique-vpns.socket";
const VPNS_SOCKET: &str = include_str!("files/oblique-vpns.socket");
const VPNS_SERVICE: &str = include_str!("files/oblique-vpns@.service");
/// Shell for the hooks of dhclient and dhcpcd, which name their variables alike.
const SAVE_LEASE: &str = r#"servers="$new_domain_name_servers $new_dhcp6_name_servers"
[ "$servers" = " " ] || (umask 022; printf 'nameserver %s\n' $servers >/run/oblique-resolv.conf)
"#;
