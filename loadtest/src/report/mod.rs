//! Results as one HTML page that needs nothing else. Each section starts with its answer.
//!
//! All text goes through `maud`, which escapes it.

mod capacity;
mod chart;
mod idle;
mod parts;
mod plan;
mod profile;
mod run;
mod run_charts;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::results::AnyResult;
use parts::{Tone, answer, is_bad};

/// The page for some results, each with the name of its file.
pub(crate) fn page(results: &[(String, AnyResult)]) -> String {
    let title = match results {
        [(_, only)] => title(only),
        _ => "DNS load test report",
    };
    let sections: Vec<Markup> = results.iter().map(|(_, result)| section(result)).collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                @if results.len() > 1 {
                    section { h1 { (title) } (overall(results, &sections)) }
                }
                @for ((file, result), section) in results.iter().zip(&sections) {
                    section {
                        h1 { (self::title(result)) " " small { (file) } }
                        (section)
                    }
                }
            }
        }
    };
    page.into_string() + "\n"
}

/// The answer for several results, so that a failure cannot hide behind a first one that passed.
fn overall(results: &[(String, AnyResult)], sections: &[Markup]) -> Markup {
    let failed = results.iter().zip(sections).filter(|(_, section)| is_bad(section));
    let failed: Vec<String> = failed.map(|((file, _), _)| format!("✗ {file}")).collect();
    match (failed.len(), results.len()) {
        (0, all) => answer(Tone::Neutral, &format!("None of the {all} results failed"), &[]),
        (count, all) => answer(Tone::Bad, &format!("{count} of {all} results failed"), &failed),
    }
}

fn title(result: &AnyResult) -> &'static str {
    match result {
        AnyResult::Run(_) => "DNS load test",
        AnyResult::Capacity(_) => "DNS server capacity",
        AnyResult::Plan(_) => "DNS capacity plan",
        AnyResult::Profile(_) => "DNS client profile",
        AnyResult::IdleTimeouts(_) => "Idle timeouts",
        AnyResult::Hold(_) => "Idle connections",
    }
}

fn section(result: &AnyResult) -> Markup {
    match result {
        AnyResult::Run(run) => run::section(run),
        AnyResult::Capacity(capacity) => capacity::section(capacity),
        AnyResult::Plan(plan) => plan::section(plan),
        AnyResult::Profile(profile) => profile::section(profile),
        AnyResult::IdleTimeouts(timeouts) => idle::timeouts_section(timeouts),
        AnyResult::Hold(held) => idle::hold_section(held),
    }
}
