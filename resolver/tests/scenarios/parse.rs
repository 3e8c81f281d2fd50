//! The `.rpl` format.

use std::net::IpAddr;
use std::str::FromStr;

use domain::base::rdata::ComposeRecordData;
use domain::base::{Name, Rtype, ToName};
use domain::zonefile::inplace::{self, Zonefile};

#[derive(Default)]
pub(crate) struct Scenario {
    pub(crate) config: Vec<(String, String)>,
    pub(crate) ranges: Vec<Range>,
    pub(crate) steps: Vec<Step>,
}

/// What some servers say during some steps.
pub(crate) struct Range {
    pub(crate) steps: std::ops::RangeInclusive<u64>,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) entries: Vec<Entry>,
}

#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) id: u64,
    pub(crate) words: Vec<String>,
    pub(crate) entry: Entry,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub(crate) matching: Vec<String>,
    /// The words of its ADJUST and REPLY lines.
    pub(crate) words: Vec<String>,
    /// A wire-form name and a type.
    pub(crate) question: Option<(Vec<u8>, u16)>,
    pub(crate) sections: [Vec<Record>; 3],
    pub(crate) raw: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) owner: Vec<u8>,
    pub(crate) rtype: u16,
    pub(crate) ttl: u32,
    pub(crate) data: Vec<u8>,
}

pub(crate) fn scenario(text: &str) -> Result<Scenario, String> {
    let (config, body) = text.split_once("CONFIG_END").ok_or("no CONFIG_END")?;
    let setting = |line: &str| {
        let (key, value) = line.split([';', '#']).next()?.split_once(':')?;
        Some((key.trim().to_owned(), value.trim().trim_matches(['"', '\'']).to_owned()))
    };
    let mut scenario =
        Scenario { config: config.lines().filter_map(setting).collect(), ..Scenario::default() };
    let mut lines = body.lines().map(without_comment).filter(|line| !line.is_empty());
    let mut is_in_range = false;
    while let Some(line) = lines.next() {
        let words: Vec<&str> = line.split_whitespace().collect();
        let number = |index: usize| {
            words.get(index).and_then(|word| word.parse().ok()).ok_or(format!("bad line: {line}"))
        };
        match (words[0], scenario.ranges.last_mut(), scenario.steps.last_mut()) {
            ("RANGE_BEGIN", ..) => scenario.ranges.push(Range {
                steps: number(1)?..=number(2)?,
                addresses: words[3..].iter().filter_map(|word| word.parse().ok()).collect(),
                entries: Vec::new(),
            }),
            ("STEP", ..) => scenario.steps.push(Step {
                id: number(1)?,
                words: words[2..].iter().map(|word| word.to_string()).collect(),
                entry: Entry::default(),
            }),
            ("ADDRESS", Some(range), _) => range
                .addresses
                .extend(words[1..].iter().filter_map(|word| word.parse::<IpAddr>().ok())),
            ("ENTRY_BEGIN", Some(range), _) if is_in_range => {
                range.entries.push(entry(&mut lines)?)
            }
            ("ENTRY_BEGIN", _, Some(step)) => step.entry = entry(&mut lines)?,
            ("SCENARIO_END", ..) => break,
            _ => {}
        }
        is_in_range = words[0] == "RANGE_BEGIN" || is_in_range && words[0] != "RANGE_END";
    }
    Ok(scenario)
}

fn without_comment(line: &str) -> &str {
    let mut is_quoted = false;
    let end = line.find(|c| {
        is_quoted ^= c == '"';
        c == ';' && !is_quoted
    });
    line[..end.unwrap_or(line.len())].trim()
}

fn entry<'a>(lines: &mut impl Iterator<Item = &'a str>) -> Result<Entry, String> {
    let (mut entry, mut section) = (Entry::default(), "");
    while let Some(line) = lines.next().filter(|line| *line != "ENTRY_END") {
        let words: Vec<&str> = line.split_whitespace().collect();
        let rest = words[1..].iter().map(|word| word.to_string());
        match (words[0], section) {
            ("MATCH", _) => entry.matching.extend(rest),
            ("ADJUST" | "REPLY" | "FLAGS", _) => entry.words.extend(rest),
            ("MANDATORY" | "EDNS" | "TSIG", _) => {}
            ("RAW", _) => {
                entry.raw = Some(
                    lines.next().and_then(|digits| hex::decode(digits).ok()).unwrap_or_default(),
                )
            }
            ("SECTION", _) => section = words.get(1).ok_or("a nameless section")?,
            (name, "QUESTION") => {
                entry.question = Some((wire_name(name)?, rtype(words[words.len() - 1])?.to_int()))
            }
            _ => {
                let mut whole = line.to_owned();
                while whole.matches('(').count() > whole.matches(')').count()
                    && !whole.contains('"')
                {
                    whole = format!("{whole} {}", lines.next().ok_or("an open parenthesis")?);
                }
                let index = ["ANSWER", "AUTHORITY", "ADDITIONAL"]
                    .iter()
                    .position(|known| *known == section);
                entry.sections[index.ok_or(format!("bad line: {line}"))?].push(
                    record(&whole)
                        .or_else(|_| record(whole.trim_end_matches('=')))
                        .map_err(|error| format!("{error}: {whole}"))?,
                );
            }
        }
    }
    Ok(entry)
}

fn wire_name(text: &str) -> Result<Vec<u8>, String> {
    Name::<Vec<u8>>::from_str(text)
        .map(|name| name.as_slice().to_vec())
        .map_err(|error| format!("{error}: {text}"))
}

fn rtype(word: &str) -> Result<Rtype, String> {
    word.parse().map_err(|_| format!("no type {word}"))
}

fn record(line: &str) -> Result<Record, String> {
    let mut file = Zonefile::from(
        format!("$ORIGIN .\n$TTL 3600\n. IN A 0.0.0.0\n{}\n", with_numeric_algorithm(line))
            .as_str(),
    );
    let Some(inplace::Entry::Record(record)) =
        file.next_entry().and_then(|_| file.next_entry()).map_err(|error| error.to_string())?
    else {
        return Err("no record".into());
    };
    let mut data = Vec::new();
    let Ok(()) = record.data().compose_rdata(&mut data);
    Ok(Record {
        owner: record.owner().to_vec().as_slice().to_vec(),
        rtype: record.rtype().to_int(),
        ttl: record.ttl().as_secs(),
        data,
    })
}

pub(crate) fn with_numeric_algorithm(line: &str) -> String {
    let names = [("DSA", "3"), ("RSASHA1", "5"), ("RSASHA256", "8"), ("RSASHA512", "10")];
    let words = line.split(' ').map(|word| {
        names.iter().find(|(name, _)| *name == word).map_or(word, |(_, number)| number)
    });
    words.collect::<Vec<_>>().join(" ")
}
