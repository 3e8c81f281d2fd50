//! What the benchmarks and the stress scenarios share. Servers run on core 0, generators on core 1.

use std::process::ExitCode;

use crate::{Process, Site, stdout};

/// Prints figures, and remembers whether all met their targets.
#[derive(Default)]
pub struct Scorecard {
    misses: usize,
}

impl Scorecard {
    pub fn check(&mut self, is_met: bool, line: impl std::fmt::Display) {
        self.misses += usize::from(!is_met);
        println!("{}  {line}", if is_met { "met   " } else { "MISSED" });
    }
}

type Section = fn(&mut Scorecard);

/// Runs the sections named on the command line, or all.
pub fn run(sections: &[(&str, Section)]) -> ExitCode {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names: Vec<_> = sections.iter().map(|(name, _)| *name).collect();
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the sections are {names:?}");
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

pub fn pin(site: &Site, server: &Process) {
    stdout(&mut site.command(&format!("taskset -apc 0 {}", server.pid())));
}

/// Moves a server that is not being measured to the generator's core.
pub fn pin_beside_generator(site: &Site, server: &Process) {
    stdout(&mut site.command(&format!("taskset -apc 1 {}", server.pid())));
}

/// Runs a command on core 1: its output, and its CPU seconds.
pub fn on_other_core(site: &Site, line: &str) -> (String, f64) {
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
pub fn load_test(site: &Site, arguments: &str) -> serde_json::Value {
    serde_json::from_str(&on_other_core(site, &format!("oblique-loadtest {arguments} --json")).0)
        .unwrap()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The round with the median ratio. Its figures agree with that ratio, as separate medians would not.
pub fn median_round<T>(rounds: impl IntoIterator<Item = T>, ratio: impl Fn(&T) -> f64) -> T {
    let mut rounds: Vec<T> = rounds.into_iter().collect();
    rounds.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
    rounds.swap_remove(rounds.len() / 2)
}
