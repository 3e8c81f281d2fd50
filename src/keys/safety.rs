//! The last step of every change: it is checked for outages, and then made or only described.

use std::fmt::Write;

use oblique_keys::Purpose;
use oblique_keys::authority::{Authority, Risk};
use oblique_service::{Failure, counted, print};

#[derive(Clone, Copy, Debug, clap::Args)]
pub(super) struct DryRun {
    /// Check the change and describe it, but do not make it
    #[arg(long = "dry-run")]
    pub(super) is_on: bool,
}

impl DryRun {
    /// Prints what a command did, or would have done.
    pub(super) fn print(self, summary: &str) -> Result<(), Failure> {
        if self.is_on {
            print("Dry run: nothing was changed. The command would print:")?;
        }
        print(summary)
    }
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub(super) struct Safety {
    #[command(flatten)]
    pub(super) dry_run: DryRun,
    /// Go ahead even if machines would stop serving, or a policy holds at too few sites
    #[arg(long)]
    pub(super) force: bool,
}

impl Safety {
    /// Commits the change that is under way, and prints `summary` and what to do next.
    pub(super) async fn finish(
        self,
        authority: &mut Authority,
        risks: &[Risk],
        mut summary: String,
    ) -> Result<(), Failure> {
        self.accept(risks)?;
        for key in authority.replaced_keys() {
            let _ = write!(summary, "\n{}", after_replacing(authority, key));
        }
        if !self.dry_run.is_on {
            authority.commit().await?;
        }
        self.dry_run.print(&summary)
    }

    /// Fails if there is any risk, unless the operator insists.
    pub(super) fn accept(self, risks: &[Risk]) -> Result<(), Failure> {
        if self.force {
            for risk in risks {
                eprintln!("warning: {risk}");
            }
            return Ok(());
        }
        if risks.is_empty() {
            return Ok(());
        }
        let mut message = "nothing was changed, because:".to_owned();
        for risk in risks.iter().take(MAX_LISTED) {
            let _ = write!(message, "\n  {risk}");
        }
        if risks.len() > MAX_LISTED {
            let _ = write!(message, "\n  and {} more", risks.len() - MAX_LISTED);
        }
        message += "\n`oblique keys status` shows each machine. --force goes ahead anyway.";
        Err(Failure::new(message))
    }
}

/// Says where a key is held.
pub(super) fn placement(authority: &Authority, key: &str) -> Result<String, Failure> {
    let policy = &authority.manifest().grant(key)?.policy;
    let sites: Vec<&str> = authority.sites(policy).into_iter().collect();
    let sites = if sites.is_empty() { "no site".to_owned() } else { sites.join(", ") };
    Ok(format!("Key {key} is under `{policy}`, and held at: {sites}."))
}

fn after_replacing(authority: &Authority, key: &str) -> String {
    let grant = &authority.manifest().keys[key];
    let mut advice = match grant.purpose {
        Purpose::Odoh if grant.rotation.is_none() => {
            format!("Replaced key {key}; stubs that pin it need the new one, which targets log.")
        }
        Purpose::Odoh => format!("Replaced key {key}; clients fetch the new one by themselves."),
        Purpose::Ech => format!("Replaced key {key}; publish the record that each server logs."),
        Purpose::Tickets => format!("Replaced key {key}; clients make one full handshake."),
        Purpose::Tls => format!(
            "Replaced key {key}. Its certificate needs reissue, which a fleet on ACME does by \
             itself.\n  Otherwise run `oblique keys csr {key} --domain NAME`, install the new \
             certificate and revoke the old.\n  When `oblique keys status` passes, run \
             `oblique keys prune {key}`."
        ),
    };
    let sites = authority.sites(&grant.policy).len();
    if sites < authority.min_sites() {
        let _ = write!(advice, "\nWarning: {key} is now held at only {}.", counted(sites, "site"));
    }
    advice
}

const MAX_LISTED: usize = 20;
