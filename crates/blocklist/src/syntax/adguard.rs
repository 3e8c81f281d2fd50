//! AdGuard's DNS filtering syntax: `[@@]PATTERN[$MODIFIER,...]`.

use super::{SkipReason, names};
use crate::Scope;
use crate::rule::{Action, Effect, Pattern, Rule};

pub(super) fn parse(entry: &str) -> Result<Rule, SkipReason> {
    let (action, entry) = match entry.strip_prefix("@@") {
        Some(rest) => (Action::Allow, rest),
        None => (Action::Block, entry),
    };
    let (pattern, modifiers) = split_modifiers(entry);
    let mut effect = Effect { action, ..Effect::default() };
    for modifier in modifiers.split(',').filter(|modifier| !modifier.is_empty()) {
        apply_modifier(modifier, &mut effect)?;
    }

    if let Some(regex) = pattern.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'))
        && !regex.is_empty()
    {
        // A name has no slash, so such a rule is about a path.
        if regex.contains('/') {
            return Err(SkipReason::ForBrowsers);
        }
        return Ok(Rule { pattern: Pattern::Regex(regex.to_owned()), effect });
    }
    if !pattern.contains(char::is_alphanumeric) {
        if !effect.has_conditions() {
            return Err(SkipReason::MatchesEverything);
        }
        return Ok(Rule { pattern: Pattern::Regex(String::new()), effect });
    }
    Ok(Rule { pattern: parse_pattern(pattern)?, effect })
}

/// A `$` inside a regular expression starts no modifiers.
fn split_modifiers(entry: &str) -> (&str, &str) {
    if entry.starts_with('/') && entry.ends_with('/') {
        return (entry, "");
    }
    entry.rsplit_once('$').unwrap_or((entry, ""))
}

fn apply_modifier(modifier: &str, effect: &mut Effect) -> Result<(), SkipReason> {
    let (name, value) = modifier.split_once('=').unwrap_or((modifier, ""));
    match name.to_ascii_lowercase().as_str() {
        "important" => effect.is_important = true,
        "badfilter" => effect.is_cancellation = true,
        // These cover all that a browser loads from a host.
        "all" | "document" => {}
        "dnstype" => {
            for name in value.split('|') {
                let (name, types) = match name.strip_prefix('~') {
                    Some(name) => (name, &mut effect.except_types),
                    None => (name, &mut effect.only_types),
                };
                types.push(name.parse().map_err(|_| SkipReason::BadType)?);
            }
        }
        "denyallow" => {
            effect.except_zones = value.split('|').map(names::parse).collect::<Result<_, _>>()?;
        }
        "dnsrewrite" if effect.action == Action::Block => effect.action = parse_rewrite(value)?,
        "dnsrewrite" => return Err(SkipReason::Unsupported("an exception to $dnsrewrite")),
        _ => return Err(SkipReason::UnknownModifier),
    }
    Ok(())
}

/// Reads `192.0.2.1`, `NOERROR;A;192.0.2.1`, `safe.example`, `NOERROR;CNAME;safe.example`,
/// `NXDOMAIN` or `REFUSED;;`.
fn parse_rewrite(value: &str) -> Result<Action, SkipReason> {
    let data = value.rsplit(';').next().unwrap_or(value);
    if let Ok(address) = data.parse() {
        return Ok(Action::for_address(address));
    }
    match value.to_ascii_uppercase().trim_end_matches(';') {
        "NXDOMAIN" | "REFUSED" | "NOERROR" => Ok(Action::Block),
        long if long.starts_with("NOERROR;CNAME;") => names::alias(data),
        _ => names::alias(value),
    }
}

/// Where in a name the body of a pattern must start.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Anchor {
    Anywhere,
    /// `||`
    Label,
    /// `|`
    Name,
}

fn parse_pattern(pattern: &str) -> Result<Pattern, SkipReason> {
    let (anchor, rest) = split_anchor(pattern);
    let body = rest.trim_end_matches(['^', '|']);
    let must_end = body.len() < rest.len();
    if body.contains(['/', ':', '?', '=', '&']) {
        return Err(SkipReason::ForBrowsers);
    }
    if let Some(pattern) = as_name(anchor, body, must_end) {
        return Ok(pattern);
    }
    if !body.chars().all(|character| names::is_name_character(character) || character == '*') {
        return Err(SkipReason::UnknownSyntax);
    }
    let start = match anchor {
        Anchor::Anywhere => "",
        Anchor::Label => "(^|\\.)",
        Anchor::Name => "^",
    };
    let body = body.replace('.', "\\.").replace('*', ".*");
    let end = if must_end { "$" } else { "" };
    Ok(Pattern::Regex(format!("{start}{body}{end}")))
}

fn split_anchor(pattern: &str) -> (Anchor, &str) {
    if let Some(rest) = pattern.strip_prefix("||") {
        return (Anchor::Label, rest);
    }
    // The host follows a URL's scheme at once, so a scheme anchors it as `|` does.
    let prefixes = ["|https://", "|http://", "https://", "http://", "://", "|"];
    match prefixes.iter().find_map(|prefix| pattern.strip_prefix(prefix)) {
        Some(rest) => (Anchor::Name, rest),
        None => (Anchor::Anywhere, pattern),
    }
}

/// Most patterns are whole names, which need no regular expression.
fn as_name(anchor: Anchor, body: &str, must_end: bool) -> Option<Pattern> {
    if anchor == Anchor::Anywhere && !must_end {
        // `@@example.com` and `example.com$important` cover what the bare domain does.
        return Some(Pattern::Name(names::bare_domain(body)?, Scope::Subtree));
    }
    if !must_end {
        return None;
    }
    if let Ok(address) = body.parse() {
        return Some(Pattern::Address(address));
    }
    let parent = body.strip_prefix("*.").or(body.strip_prefix('.'));
    let (name, scope) = match (parent, anchor) {
        (Some(parent), _) => (parent, Scope::Below),
        (None, Anchor::Label) => (body, Scope::Subtree),
        (None, Anchor::Name) => (body, Scope::Exact),
        (None, Anchor::Anywhere) => return None,
    };
    Some(Pattern::Name(names::parse(name).ok()?, scope))
}
