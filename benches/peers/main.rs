//! Oblique beside its peers, in one run: `just bench [SECTION]`. Servers run on core 0 and
//! generators on core 1.

mod abe;
mod generator;
mod keys;
mod plan;
mod resolver;

use std::process::ExitCode;

use oblique_testkit::{Process, Site, stdout};

/// Prints figures, and remembers whether all met their targets.
#[derive(Default)]
struct Scorecard {
    misses: usize,
}

impl Scorecard {
    fn check(&mut self, is_met: bool, line: impl std::fmt::Display) {
        self.misses += usize::from(!is_met);
        println!("{}  {line}", if is_met { "met   " } else { "MISSED" });
    }
}

type Section = fn(&mut Scorecard);

fn main() -> ExitCode {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let sections: &[(&str, Section)] = &[
        ("generator", generator::run),
        ("plan", plan::run),
        ("abe", abe::run),
        ("keys", keys::run),
        ("resolver", resolver::run),
    ];
    let mut card = Scorecard::default();
    for (name, run) in sections
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        println!("\n{name}");
        run(&mut card);
    }
    ExitCode::from(u8::from(card.misses > 0))
}

fn pin(site: &Site, server: &Process) {
    stdout(&mut site.command(&format!("taskset -apc 0 {}", server.pid())));
}

/// Runs a command on core 1: its output, and its CPU seconds.
fn on_other_core(site: &Site, line: &str) -> (String, f64) {
    let children_cpu = || {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
        let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(13).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    };
    let (command, before) = (site.command(line), children_cpu());
    let output =
        stdout(site.command("taskset -c 1").arg(command.get_program()).args(command.get_args()));
    (output, children_cpu() - before)
}

/// The JSON result of a load test on core 1.
fn load_test(site: &Site, arguments: &str) -> serde_json::Value {
    serde_json::from_str(&on_other_core(site, &format!("oblique-loadtest {arguments} --json")).0)
        .unwrap()
}

/// The number that follows `label`.
fn after(text: &str, label: &str) -> f64 {
    let rest = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in {text}")).1;
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
