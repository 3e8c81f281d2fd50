//! Pieces that several sections use.

use maud::{Markup, html};

use crate::format::{KIB, compact};
use crate::results::Costs;

/// Whether an answer is good news, bad news, or only a figure.
#[derive(Clone, Copy)]
pub(super) enum Tone {
    Good,
    Bad,
    Neutral,
}

/// The box with which a section starts: its answer, and the sentences that support it.
pub(super) fn answer(tone: Tone, headline: &str, sentences: &[String]) -> Markup {
    let class = match tone {
        Tone::Good => "answer good",
        Tone::Bad => BAD,
        Tone::Neutral => "answer",
    };
    html! {
        div class=(class) {
            p.headline { (headline) }
            @for sentence in sentences { p { (sentence) } }
        }
    }
}

/// Returns whether the answer of a section is bad news. Text in it is escaped, so none can match.
pub(super) fn is_bad(section: &Markup) -> bool {
    section.0.contains(&format!("<div class=\"{BAD}\">"))
}

pub(super) fn warnings(warnings: &[String]) -> Markup {
    html! { @for warning in warnings { p.warning { "Warning: " (warning) "." } } }
}

/// A table of figures. The first cell of each row names it.
pub(super) fn table(titles: &[&str], rows: impl IntoIterator<Item = Markup>) -> Markup {
    html! {
        div.scroll {
            table {
                tr { @for title in titles { th { (title) } } }
                @for row in rows { (row) }
            }
        }
    }
}

pub(super) fn cells(texts: impl IntoIterator<Item = String>) -> Markup {
    html! { @for text in texts { td { (text) } } }
}

/// What the server spends on each lane that has costs, or nothing if none has.
pub(super) fn costs_table<'a>(lanes: impl Iterator<Item = (&'a str, Option<&'a Costs>)>) -> Markup {
    let lanes: Vec<(&str, &Costs)> =
        lanes.filter_map(|(label, costs)| Some((label, costs?))).collect();
    let figure = |value: Option<f64>| value.map_or("-".into(), compact);
    let rows = lanes.iter().map(|(label, costs)| {
        let cpu = costs.cpu;
        let memory = costs.connection_bytes.map(|bytes| bytes / KIB);
        let figures = [
            cpu.query_cpu_us,
            cpu.miss_cpu_us,
            cpu.full_setup_cpu_us,
            cpu.resumed_setup_cpu_us,
            memory,
        ];
        html! { tr { td { (label) } (cells(figures.map(figure))) } }
    });
    let titles = [
        "",
        "query, µs",
        "more for a miss, µs",
        "set-up, µs",
        "resumed set-up, µs",
        "open connection, KiB",
    ];
    html! {
        @if !lanes.is_empty() {
            h2 { "What the server spends" }
            (table(&titles, rows))
            @for (label, costs) in &lanes {
                @if let Some(problem) = &costs.problem { p.warning { (label) ": " (problem) "." } }
            }
        }
    }
}

const BAD: &str = "answer bad";
