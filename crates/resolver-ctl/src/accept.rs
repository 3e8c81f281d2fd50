//! `accept`, by which an operator overrules the doubt about a zone's new copy.

use oblique_daemon::ctl::Reply;
use oblique_resolver::Resolver;
use oblique_service::{Context, Failure};
use serde::{Deserialize, Serialize};

/// The arguments of `accept`.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Accept {
    /// The zone, as the warning in `status` names it
    pub zone: String,
}

impl Accept {
    /// Carries the command out.
    pub async fn execute(self, resolver: &Resolver) -> Result<Reply, Failure> {
        let serial = resolver.accept_zone(&self.zone).await.context(&self.zone)?;
        let text = format!("the copy of {} with serial {serial} is in force", self.zone);
        Ok(Reply::new(text, Accepted { accepted: self.zone, serial }))
    }
}

#[derive(Serialize)]
struct Accepted {
    accepted: String,
    serial: u32,
}
