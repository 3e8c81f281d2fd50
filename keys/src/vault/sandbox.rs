//! Leaves the key process able to compute and to use its socket, and nothing else.

use std::path::Path;

use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetStatus};
use oblique_service::{Context, Failure};
use rustix::process::{DumpableBehavior, Resource, Rlimit, set_dumpable_behavior, setrlimit};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// No core file, and no debugger but root's.
pub(super) fn forbid_dumps() -> Result<(), Failure> {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// The socket goes to the user and its group.
pub(super) fn become_user(name: &str, socket: &Path) -> Result<(), Failure> {
    let (uid, gid) = oblique_service::account(name)?;
    std::os::unix::fs::chown(socket, Some(uid), Some(gid))
        .context(format_args!("becoming {name}"))?;
    oblique_service::become_user(name)?;
    forbid_dumps()
}

pub(super) fn confine() -> Result<(), Failure> {
    // The library opens what it needs on first use.
    aws_lc_rs::rand::fill(&mut [0])?;
    rustix::thread::set_no_new_privs(true)?;
    let ruleset =
        Ruleset::default().handle_access(AccessFs::from_all(ABI::V5)).and_then(Ruleset::create);
    let landlock = ruleset
        .and_then(|no_files| no_files.restrict_self())
        .is_ok_and(|status| status.ruleset != RulesetStatus::NotEnforced);
    let seccomp = filter().is_some_and(|program| seccompiler::apply_filter(&program).is_ok());
    match landlock && seccomp {
        true => tracing::info!(landlock, seccomp, "sandboxed"),
        false => tracing::warn!(landlock, seccomp, "this kernel offers only part of the sandbox"),
    }
    Ok(())
}

fn filter() -> Option<BpfProgram> {
    use libc::*;
    let io = [SYS_accept4, SYS_read, SYS_recvfrom, SYS_write, SYS_sendto, SYS_close, SYS_fcntl];
    let memory = [SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_brk];
    let threads = [
        SYS_clone,
        SYS_clone3,
        SYS_futex,
        SYS_rseq,
        SYS_set_robust_list,
        SYS_sched_getaffinity,
        SYS_sched_yield,
        SYS_getcpu,
    ];
    let signals = [
        SYS_sigaltstack,
        SYS_rt_sigprocmask,
        SYS_rt_sigaction,
        SYS_rt_sigreturn,
        SYS_restart_syscall,
    ];
    let rest = [
        SYS_getrandom,
        SYS_clock_gettime,
        SYS_clock_nanosleep,
        SYS_getpid,
        SYS_gettid,
        SYS_exit,
        SYS_exit_group,
    ];
    let allowed = [&io[..], &memory, &threads, &signals, &rest]
        .concat()
        .into_iter()
        .map(|call| (call, Vec::new()));
    let machine = std::env::consts::ARCH.try_into().ok()?;
    SeccompFilter::new(
        allowed.collect(),
        SeccompAction::Errno(EPERM as u32),
        SeccompAction::Allow,
        machine,
    )
    .ok()?
    .try_into()
    .ok()
}
