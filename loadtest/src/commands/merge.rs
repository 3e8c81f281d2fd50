use std::path::PathBuf;

use oblique_service::Failure;

use super::Output;
use crate::results::{self, Run};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The results of the shards of one run
    #[arg(required = true)]
    results: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(args: &Args) -> Result<(), Failure> {
    let mut runs = args
        .results
        .iter()
        .map(|path| Ok((results::read::<Run>(path, "run")?, path)))
        .collect::<Result<Vec<_>, Failure>>()?;
    runs.sort_by(|a, b| a.0.started_at.total_cmp(&b.0.started_at));
    let (mut whole, first) = runs.remove(0);
    let labels = |run: &Run| run.lanes.iter().map(|lane| lane.label.clone()).collect::<Vec<_>>();
    for (part, path) in runs {
        let fault = match part.shards.iter().find(|shard| whole.shards.contains(shard)) {
            _ if part.settings != whole.settings || labels(&part) != labels(&whole) => {
                format!("its workload is not that of {}", first.display())
            }
            Some(shard) => format!("shard {shard}/{} is there already", part.settings.shards),
            None => {
                whole.absorb(&part);
                whole.shards.extend(part.shards);
                continue;
            }
        };
        return Err(Failure::new(fault).within(path.display()));
    }
    whole.shards.sort_unstable();
    args.output.emit(&whole)
}
