//! `oblique query`: one lookup, with the time that each step took.

mod args;
mod lookup;
mod server;
mod show;

use oblique_service::{Failure, print, runtime};
use oblique_wire::Question;

pub(crate) use args::Args;
use show::Report;
pub(crate) use show::sections;

/// Fails unless the answer is NOERROR or NXDOMAIN.
pub(crate) fn run(args: &Args) -> Result<(), Failure> {
    let question =
        Question::from_text(&args.name, args.rtype.as_deref()).map_err(Failure::usage)?;
    let question = Question { dnssec_ok: args.dnssec, checking_disabled: args.cd, ..question };
    let outcome = runtime()?.block_on(lookup::look_up(args, &question))?;
    let rcode = outcome.answer.rcode();
    let report = Report::new(&question, outcome, args.proxy.as_ref())?;
    if args.json {
        print(serde_json::to_string_pretty(&report)?)?;
    } else {
        print(report)?;
    }
    if !rcode.is_conclusive() {
        return Err(Failure::new(format_args!("the answer is {rcode}")));
    }
    Ok(())
}
