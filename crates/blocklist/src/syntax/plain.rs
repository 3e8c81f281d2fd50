//! Hosts files, bare domains, dnscrypt-proxy's patterns and Pi-hole's regular expressions.

use std::net::IpAddr;

use super::{SkipReason, adguard, names};
use crate::Scope;
use crate::rule::{Action, Pattern, Rule};

pub(super) fn parse(line: &str) -> Result<Vec<Rule>, SkipReason> {
    // A list that has been through a spreadsheet has quotes and separators around its words.
    let words: Vec<&str> = line
        .split(|character: char| character.is_whitespace() || matches!(character, ',' | ';'))
        .map(|word| word.trim_matches('"'))
        .filter(|word| !word.is_empty())
        .collect();
    if let [first, hosts @ ..] = &words[..]
        && !hosts.is_empty()
        && let Some(address) = parse_address(first)
    {
        return parse_hosts(address, hosts);
    }
    if let [_, schedule] = words[..]
        && schedule.starts_with('@')
    {
        return Err(SkipReason::Unsupported("a schedule"));
    }
    let entry = line.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | ',' | ';'));
    match entry {
        "" => Ok(Vec::new()),
        _ if entry.contains(char::is_whitespace) => Err(SkipReason::UnknownSyntax),
        _ => Ok(vec![parse_entry(entry)?]),
    }
}

/// Reads an address, which in a hosts file may carry a zone, as in `fe80::1%lo0`.
fn parse_address(word: &str) -> Option<IpAddr> {
    word.split('%').next()?.parse().ok()
}

fn parse_hosts(address: IpAddr, hosts: &[&str]) -> Result<Vec<Rule>, SkipReason> {
    let mut rules = Vec::new();
    for word in hosts {
        let host = word.split('#').next().unwrap_or(word);
        // Hosts files begin with the machine's own names.
        let is_own = !host.contains('.')
            || host.eq_ignore_ascii_case("localhost.localdomain")
            || host.parse::<IpAddr>().is_ok();
        if !is_own {
            let pattern = Pattern::Name(names::parse(host)?, Scope::Exact);
            rules.push(Rule::new(pattern, Action::for_address(address)));
        }
        if word.contains('#') {
            break;
        }
    }
    Ok(rules)
}

fn parse_entry(entry: &str) -> Result<Rule, SkipReason> {
    let block = |pattern| Ok(Rule::new(pattern, Action::Block));
    if let Ok(address) = entry.parse() {
        return block(Pattern::Address(address));
    }
    if let Some(name) = entry.strip_prefix('=') {
        return block(Pattern::Name(names::parse(name)?, Scope::Exact));
    }
    if let Some(name) = names::bare_domain(entry) {
        return block(Pattern::Name(name, Scope::Subtree));
    }
    if ["##", "#@#", "#$#", "#?#", "#%#"].iter().any(|mark| entry.contains(mark)) {
        return Err(SkipReason::ForBrowsers);
    }
    if is_bare_regex(entry) {
        return parse_pihole_regex(entry);
    }
    if is_glob(entry) {
        return block(parse_glob(entry)?);
    }
    adguard::parse(entry)
}

fn is_bare_regex(entry: &str) -> bool {
    let is_adguard = entry.starts_with(['|', '@', '/']);
    let regex = entry.split(';').next().unwrap_or(entry);
    // A glob may escape a character, but only between brackets.
    let has_regex_syntax = regex.starts_with('^')
        || regex.ends_with('$')
        || regex.contains("\\.")
        || regex.contains(['(', '{', '+'])
        // As a glob this would need an empty first label, and so match nothing.
        || regex.starts_with(".*");
    !is_adguard && (has_regex_syntax || entry.contains(";querytype="))
}

/// Reads `REGEX`, `REGEX;querytype=A,AAAA` or `REGEX;querytype=!A`.
fn parse_pihole_regex(entry: &str) -> Result<Rule, SkipReason> {
    let (regex, option) = entry.split_once(';').unwrap_or((entry, ""));
    let mut rule = Rule::new(Pattern::Regex(regex.to_owned()), Action::Block);
    if option.is_empty() {
        if !regex.contains(|character: char| character.is_alphanumeric() || character == '{') {
            return Err(SkipReason::MatchesEverything);
        }
        return Ok(rule);
    }
    let types = option.strip_prefix("querytype=");
    let types = types.ok_or(SkipReason::Unsupported("an option other than querytype"))?;
    let (types, listed) = match types.strip_prefix('!') {
        Some(types) => (types, &mut rule.effect.except_types),
        None => (types, &mut rule.effect.only_types),
    };
    for name in types.split(',') {
        listed.push(name.parse().map_err(|_| SkipReason::BadType)?);
    }
    Ok(rule)
}

fn is_glob(entry: &str) -> bool {
    let is_adguard = entry.contains(['|', '@', '/', '$']) || entry.ends_with('^');
    entry.contains(['*', '?', '[']) && !is_adguard
}

/// A glob must match the whole name, and its `*` matches dots too.
fn parse_glob(glob: &str) -> Result<Pattern, SkipReason> {
    if !glob.contains(char::is_alphanumeric) {
        return Err(SkipReason::MatchesEverything);
    }
    // Pi-hole reads `ad.*track` as "ad", then anything. As a glob, the dot is a real one.
    if glob.split(".*").skip(1).any(|rest| rest.starts_with(char::is_alphanumeric))
        && !glob.starts_with('*')
    {
        return Err(SkipReason::Ambiguous);
    }
    let mut regex = String::from("^");
    let mut is_in_class = false;
    for character in glob.chars() {
        match character {
            '[' | ']' => {
                is_in_class = character == '[';
                regex.push(character);
            }
            _ if is_in_class => regex.push(character),
            '*' => regex.push_str(".*"),
            '?' => regex.push('.'),
            '.' => regex.push_str("\\."),
            _ if names::is_name_character(character) => regex.push(character),
            _ => return Err(SkipReason::UnknownSyntax),
        }
    }
    Ok(Pattern::Regex(regex + "$"))
}
