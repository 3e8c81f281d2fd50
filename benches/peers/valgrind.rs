//! A target and a proxy that run under Valgrind, and a load for each kind of query.

use std::process::Command;

use oblique_testkit::{Daemon, Process, Site, free_address, program};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::load::{caching_target, cost, lane, write_names};
use crate::workers::{RELAYED, WORK, with_workers};

pub(crate) struct Watched {
    target: Daemon,
    proxy: Daemon,
    _upstream: Daemon,
    /// The load tester's flags, in the order of [`WORK`].
    loads: [String; WORK.len()],
}

impl Watched {
    /// `valgrind` returns the command that is to run a daemon, up to the program's name.
    pub(crate) fn start(
        site: &Site,
        workers: usize,
        valgrind: impl Fn(&Daemon) -> Command,
    ) -> Self {
        hide_the_vdso();
        write_names(site, 100);
        let (plain, udp) = (free_address(), free_address());
        let upstream = site.target(&format!("dns.listen = '{plain}'\nservice.workers = 1"));
        let settings = with_workers(workers);
        let mut target = caching_target(site, plain, &format!("{settings}\ndns.listen = '{udp}'"));
        let mut proxy = site.proxy(&[upstream.address], &settings);
        for (daemon, name) in [(&mut target, "oblique-target"), (&mut proxy, "oblique-proxy")] {
            daemon.kill();
            let mut command = valgrind(daemon);
            command.arg(program(name).get_program()).arg("--config").arg(&daemon.config);
            command.env("XDG_STATE_HOME", site.path(name));
            let log = site.path("valgrind.log");
            daemon.process = Process::listening(&mut command, &log, daemon.metrics);
        }

        let sources: Vec<_> = (1..=32).map(|host| format!("127.0.1.{host}")).collect();
        let clients = format!("-c 32 -a {}", sources.join(","));
        let cached = |mode| format!("{} {clients}", lane(mode, target.dot, target.address));
        let sealed = "-m odoh --presealed -s";
        let loads = [
            format!("-s {udp} {clients}"),
            cached("dot"),
            cached("doh"),
            cached("doq"),
            cached("doh3"),
            // These come from one source, as from one proxy.
            format!("{sealed} {} -c {workers}", target.address),
            format!("{sealed} {} --proxy {} {clients}", upstream.url(""), proxy.url("")),
        ];
        Self { target, proxy, _upstream: upstream, loads: loads.map(|load| load + " -t 20s") }
    }

    /// Calls `measure` with the title, the daemon and the load of each kind of query.
    pub(crate) fn each_work(&self, site: &Site, mut measure: impl FnMut(&str, &Daemon, &str)) {
        for (title, load) in WORK.into_iter().zip(&self.loads) {
            let daemon = if title == RELAYED { &self.proxy } else { &self.target };
            // This fills the cache, and has Valgrind translate the code.
            cost(site, daemon, &format!("{load} -q 32 --queries 400"));
            measure(title, daemon, load);
        }
    }
}

/// Valgrind 3.19 lets `prctl(PR_GET_AUXV)` through, which names a vDSO that it has unmapped. With
/// that call refused to our children, rustix reads the vector that Valgrind has corrected.
fn hide_the_vdso() {
    const PR_GET_AUXV: u64 = 0x4155_5856;
    let asks = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, PR_GET_AUXV);
    let rules = [(libc::SYS_prctl, vec![SeccompRule::new(vec![asks.unwrap()]).unwrap()])];
    let refusal = SeccompAction::Errno(libc::EINVAL as u32);
    let machine = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, refusal, machine).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}
