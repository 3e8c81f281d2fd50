//! Replays Deckard scenarios against the resolver, on a simulated network and clock.
//!
//! The folder is `$OBLIQUE_SCENARIOS`, or the shared one. `$OBLIQUE_TRACE` shows every exchange.

mod parse;
mod play;

use std::collections::HashMap;
use std::process::ExitCode;

fn main() -> ExitCode {
    let folder = std::env::var_os("OBLIQUE_SCENARIOS")
        .map_or_else(|| oblique_testkit::shared("vectors/deckard"), Into::into);
    let listed: HashMap<&str, &str> = include_str!("expected-failures.txt")
        .split("\n\n")
        .filter_map(|paragraph| paragraph.trim().split_once('\n'))
        .flat_map(|(reason, names)| names.split_whitespace().map(move |name| (name, reason)))
        .collect();
    let files = folder
        .read_dir()
        .unwrap_or_else(|error| panic!("{}: {error}", folder.display()))
        .flatten()
        .map(|file| file.path());
    let mut files: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|extension| extension == "rpl")).collect();
    files.sort();

    let (mut passed, mut excused) = (0, 0);
    for path in &files {
        let name = path.file_stem().unwrap().to_string_lossy();
        let text = String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
        match (parse::scenario(&text).and_then(play::play), listed.get(&*name)) {
            (Ok(()), _) => {
                passed += 1;
                println!("pass    {name}");
            }
            (Err(_), Some(reason)) => {
                excused += 1;
                println!("listed  {name}: {reason}");
            }
            (Err(error), None) => println!("FAIL    {name}: {error}"),
        }
    }
    let failed = files.len() - passed - excused;
    println!("{} scenarios: {passed} passed, {excused} listed, {failed} failed", files.len());
    ExitCode::from(u8::from(failed > 0 || files.is_empty()))
}
