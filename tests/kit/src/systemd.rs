//! A throw-away machine under the real systemd, for tests of units, packages and resolvers.
//!
//! It has its own processes, mounts, network and control group, and an overlay of `/` that is lost
//! when it ends. So a test may install, start and break whatever it likes. Booting needs root.

use std::fs::{self, File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Process, Site, eventually, output, program, project, stdout};

/// Inside, the site is `/srv/site`, the built programs are in `/srv/programs`, and the project is
/// `/srv/project`. The last two are read-only.
pub struct Machine {
    pub site: Site,
    boot: Process,
    /// The process id of its systemd, as seen from outside.
    init: u32,
    cgroup: PathBuf,
}

impl Machine {
    /// Boots it with only the journal running, and moves the calling thread into its network.
    /// The kit's clients, mocks and daemons are then on its loopback, beside the units.
    pub fn boot() -> Self {
        assert!(rustix::process::geteuid().is_root(), "booting systemd needs root");
        let site = Site::default();
        fs::set_permissions(site.folder(), Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(site.path("overlay")).unwrap();
        let cgroup = new_cgroup();
        let mut command = Command::new(project().join("tests/kit/boot-systemd"));
        let programs = Path::new(program("oblique").get_program()).with_file_name("");
        command.args([&cgroup, &site.path("overlay"), site.folder(), &programs, &project()]);
        let boot = Process::start(&mut command, &site.path("boot.log"));
        let mut machine = Self { site, boot, init: 0, cgroup };

        // Until systemd has moved itself here, its mounts may still be those of the real machine.
        eventually("systemd", || {
            let members = fs::read_to_string(machine.cgroup.join("init.scope/cgroup.procs"));
            let is_init = |pid: &&str| {
                let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
                status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
            };
            let members = members.unwrap_or_default();
            machine.init = members.lines().find(is_init).map_or(0, |pid| pid.parse().unwrap());
            machine.init != 0
        });
        eventually("the boot", || machine.try_run("systemctl is-system-running").0 == 0);
        let network = File::open(format!("/proc/{}/ns/net", machine.init)).unwrap();
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        machine
    }

    /// Puts the programs and the shipped units where the package does, and configures it.
    pub fn install_oblique(&self) {
        self.run(
            "cd /srv/project
             for name in oblique oblique-client oblique-proxy oblique-target; do
               ln -sf /srv/programs/$name /usr/bin
             done
             cp configs/systemd/*.service configs/systemd/*.socket /etc/systemd/system
             cp configs/systemd/sysusers.conf /usr/lib/sysusers.d/oblique.conf
             packaging/debian/postinst configure",
        );
    }

    /// A shell script, to be run inside as root. It stops at the first command that fails.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--all", "--target", &self.init.to_string(), "/bin/sh", "-ec", script]);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command
    }

    /// Returns what a script that must succeed prints, without the space around it.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        stdout(&mut self.command(script)).trim().to_owned()
    }

    /// Returns a script's exit status, stdout and stderr.
    pub fn try_run(&self, script: &str) -> (i32, String, String) {
        output(&mut self.command(script))
    }

    /// Writes a file inside.
    pub fn write(&self, path: &str, contents: &str) {
        stdout(self.command(r#"printf %s "$1" >"$0""#).args([path, contents]));
    }

    /// Returns a unit's property, such as `MainPID`.
    pub fn property(&self, unit: &str, name: &str) -> String {
        self.run(&format!("systemctl show --value --property {name} {unit}"))
    }

    pub fn journal(&self) -> String {
        self.try_run("journalctl --no-pager --output short-precise").1
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() && self.init != 0 {
            eprintln!("--- the journal\n{}", self.journal());
        }
        // `unshare` takes PID 1 with it, and that takes every other process.
        self.boot.signal("KILL");
        eventually("the control group to empty", || remove_cgroup(&self.cgroup).is_ok());
    }
}

/// Makes a control group below this process's own.
fn new_cgroup() -> PathBuf {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, place, "cgroup2", ..] => Some(place),
        _ => None,
    });
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let name = format!("oblique-test-{}-{number}", std::process::id());
    let cgroup = Path::new(mount.expect("a cgroup2 file system")).join(own).join(name);
    fs::create_dir(&cgroup).unwrap();
    cgroup
}

fn remove_cgroup(cgroup: &Path) -> std::io::Result<()> {
    for entry in cgroup.read_dir()?.flatten().filter(|entry| entry.path().is_dir()) {
        remove_cgroup(&entry.path())?;
    }
    fs::remove_dir(cgroup)
}
