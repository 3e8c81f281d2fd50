//! `compare`: times the same names over several paths.

use std::sync::Arc;

use oblique_service::Failure;
use oblique_upstream::{Dialer, Scheme, ServerUrl, Tunnel, Via};

use super::files::Output;
use super::flags::{ConnectionArgs, NameArgs};
use super::signals::stop_on_signal;
use crate::measure::compare_paths;
use crate::summary::PathTable;
use crate::transport::Mode;
use crate::workload::{Endpoint, Workload};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A plain DNS server
    #[arg(long, value_name = "IP[:PORT]")]
    plain: Vec<ServerUrl>,
    /// A DoH server
    #[arg(long, value_name = "URL")]
    doh: Vec<ServerUrl>,
    /// Also ask each DoH server through this socks5://, http:// or https:// proxy
    #[arg(long, value_name = "URL", requires = "doh")]
    tunnel: Vec<Via>,
    /// An ODoH target, asked through each --proxy, or directly if there is none
    #[arg(long, value_name = "URL")]
    target: Vec<ServerUrl>,
    /// An ODoH proxy
    #[arg(long, value_name = "URL", requires = "target")]
    proxy: Vec<ServerUrl>,
    /// Queries on each path [default: one a name]
    #[arg(long)]
    queries: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connections: ConnectionArgs,
    #[command(flatten)]
    names: NameArgs,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    args.output.check()?;
    let endpoints = [args.plain_paths()?, args.doh_paths()?, args.odoh_paths()?].concat();
    if endpoints.is_empty() {
        return Err(Failure::usage("give a path: --plain, --doh or --target"));
    }
    let workload = Workload::new(&endpoints, args.names.load()?, stop_on_signal()?);
    let run = compare_paths(&workload, args.queries.unwrap_or(workload.names.len()))?;
    args.output.emit(&PathTable(&run))?;
    match run.lanes.iter().find(|lane| lane.tally.answered == 0) {
        Some(dead) => Err(Failure::new(dead.tally.main_error()).within(&dead.label)),
        None => Ok(()),
    }
}

impl Args {
    fn plain_paths(&self) -> Result<Vec<Endpoint>, Failure> {
        let mut paths = Vec::new();
        for url in &self.plain {
            if !matches!(url.scheme, Scheme::Udp | Scheme::Tcp) {
                return Err(Failure::usage(format_args!("--plain {url} is not plain DNS")));
            }
            paths.push(self.connections.endpoint(
                Mode::of_scheme(url.scheme),
                url.clone(),
                None,
            )?);
        }
        Ok(paths)
    }

    /// Each DoH server directly, and then through each tunnel.
    fn doh_paths(&self) -> Result<Vec<Endpoint>, Failure> {
        let mut paths = Vec::new();
        for url in &self.doh {
            let mode = match url.scheme {
                Scheme::Http3 => Mode::Doh3,
                Scheme::Https | Scheme::Http => Mode::Doh,
                _ => {
                    return Err(Failure::usage(format_args!(
                        "--doh {url} must start with https://"
                    )));
                }
            };
            let direct = self.connections.endpoint(mode, url.clone(), None)?;
            paths.push(direct.clone());
            for via in &self.tunnel {
                let tunnel = Tunnel::new(via, Dialer::default(), direct.tls.clone());
                let mut tunnelled = direct.clone();
                tunnelled.dialer.tunnel = Some(Arc::new(tunnel));
                tunnelled.tunnel_url = Some(via.to_string());
                paths.push(tunnelled);
            }
        }
        Ok(paths)
    }

    /// Each target through each proxy, or directly if there is no proxy.
    fn odoh_paths(&self) -> Result<Vec<Endpoint>, Failure> {
        let mut paths = Vec::new();
        for target in &self.target {
            if self.proxy.is_empty() {
                paths.push(self.connections.endpoint(Mode::Odoh, target.clone(), None)?);
            }
            for proxy in &self.proxy {
                paths.push(self.connections.endpoint(
                    Mode::Odoh,
                    target.clone(),
                    Some(proxy.clone()),
                )?);
            }
        }
        Ok(paths)
    }
}
