//! `oblique demo`: the whole path on one machine.

mod certificates;
mod children;
mod configs;
mod fleet;
mod layout;
mod tour;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use oblique_odoh::Protocol;
use oblique_service::{Context, Failure, StopSignals, print};

use children::Children;
use layout::Layout;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Put certificates, keys, configs and logs here [default: a temporary folder]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Use ports N to N+9 [default: any free ports]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=65_526))]
    port_base: Option<u16>,
    /// Serve this master file too
    #[arg(long, value_name = "FILE")]
    zone: Vec<PathBuf>,
    /// Forward all other names to this resolver, without DNSSEC validation [default: recurse]
    #[arg(long, value_name = "IP:PORT")]
    upstream: Option<SocketAddr>,
    /// Have the stub seal its queries with odoh or ohttp
    #[arg(short, long, default_value_t)]
    mode: Protocol,
    /// Exit after the first answer
    #[arg(long)]
    once: bool,
}

pub(crate) fn run(args: &Args) -> Result<(), Failure> {
    let runtime = oblique_service::runtime()?;
    if let Some(folder) = &args.dir {
        return runtime.block_on(run_in(folder, args));
    }
    let temporary = tempfile::Builder::new().prefix("oblique-demo-").tempdir();
    let temporary = temporary.context("making a temporary folder")?;
    runtime.block_on(run_in(temporary.path(), args))
}

async fn run_in(folder: &Path, args: &Args) -> Result<(), Failure> {
    let mut signals = StopSignals::catch()?;
    let layout = Layout::create(folder, args.port_base)?;
    certificates::write(&layout).await?;
    configs::write(&layout, args)?;

    let mut children = Children::default();
    let outcome = tokio::select! {
        outcome = serve(args, &layout, &mut children) => outcome,
        () = signals.next() => if args.once { Err(Failure::new("interrupted")) } else { Ok(()) },
    };
    children.stop().await;
    outcome
}

async fn serve(args: &Args, layout: &Layout, children: &mut Children) -> Result<(), Failure> {
    for role in ["target", "proxy", "client"] {
        children.start(role, layout).await?;
    }
    layout.write_endpoints(&children.pids())?;
    tour::resolve_and_explain(layout, args.mode).await?;
    if args.once {
        return Ok(());
    }
    print(tour::things_to_try(layout))?;
    children.watch(layout).await
}
