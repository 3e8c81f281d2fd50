//! Names as people type and read them.

use oblique_resolver::Wildcard;
use oblique_service::Failure;
use oblique_wire::Name;

/// Reads a name, or takes it from a URL that has been pasted from a browser.
pub fn parse_name(text: &str) -> Result<Name, Failure> {
    let text = text.trim();
    // An address bar hides the scheme. The names of classless reverse zones hold a slash too.
    let url = match text {
        _ if text.contains("://") => url::Url::parse(text).ok(),
        _ if text.contains(['/', ':', '?', '#'])
            && !text.trim_end_matches('.').ends_with(".arpa") =>
        {
            url::Url::parse(&format!("https://{text}")).ok()
        }
        _ => None,
    };
    Ok(url.as_ref().and_then(url::Url::host_str).unwrap_or(text).parse()?)
}

/// Does the same for a rule that covers all names below. The root gets the error `if_root`.
pub fn parse_zone(text: &str, if_root: &str) -> Result<Name, Failure> {
    let name = parse_name(text)?;
    Wildcard::refuse(&name)?;
    if name.is_root() { Err(Failure::new(if_root)) } else { Ok(name) }
}

/// Writes a name without its final dot.
pub fn without_dot(name: &Name) -> String {
    let text = name.to_string();
    if name.is_root() { text } else { text[..text.len() - 1].to_owned() }
}
