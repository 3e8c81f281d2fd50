//! Gets the answer: from a server, or with `--trace` from a resolver of our own.

use std::sync::Arc;
use std::time::Instant;

use oblique_resolver::{Resolver, Settings, Step};
use oblique_service::Failure;
use oblique_wire::{Answer, Question};

use super::args::Args;
use super::server::{Server, Timings};

/// An answer, and how it was had.
pub(super) struct Outcome {
    pub(super) answer: Answer,
    pub(super) transport: &'static str,
    pub(super) server: String,
    pub(super) timings: Timings,
    pub(super) trace: Option<Vec<Step>>,
}

pub(super) async fn look_up(args: &Args, question: &Question) -> Result<Outcome, Failure> {
    let is_server_given = args.server.is_some() || args.target.is_some();
    if args.via.is_some() && !is_server_given {
        return Err(Failure::usage("--via needs a --server or a --target"));
    }
    let server =
        (is_server_given || !args.trace).then(|| Server::new(args)).transpose()?.map(Arc::new);
    let started = Instant::now();
    let (answer, mut timings, trace) = match &server {
        Some(server) if !args.trace => {
            let (answer, timings) = server.ask(question).await?;
            (answer, timings, None)
        }
        _ => {
            let (answer, steps) =
                tracing_resolver(args, server.clone())?.trace(question, None).await;
            (answer, Timings::new(), Some(steps))
        }
    };
    timings.push(("total", started.elapsed()));
    Ok(Outcome {
        answer,
        transport: server.as_ref().map_or("recursion", |server| server.transport()),
        server: server.map_or("the root".into(), |server| server.url.to_string()),
        timings,
        trace,
    })
}

/// It validates what `server` says, or without one follows the delegations from the root.
fn tracing_resolver(args: &Args, server: Option<Arc<Server>>) -> Result<Resolver, Failure> {
    let mut settings = Settings::default();
    settings.cache.max_bytes = 1 << 20;
    settings.dnssec.trust_anchors.clone_from(&args.trust_anchor);
    if let Some(server) = server {
        settings.forward = Some(server);
    }
    if let Some(hints) = &args.root_hints {
        settings.recursion.root_hints = Some(hints.clone());
        // A root of the user's own has its servers on private addresses, and may serve `test`.
        settings.recursion.allow_private = vec!["0.0.0.0/0".parse()?, "::/0".parse()?];
        settings.recurse_special = vec!["test".parse()?, "internal".parse()?];
    }
    Ok(Resolver::new(settings)?)
}
