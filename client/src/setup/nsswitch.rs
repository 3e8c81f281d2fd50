//! The `hosts` line of `nsswitch.conf`, by which the C library may ask systemd-resolved without
//! reading `resolv.conf`.

pub(crate) const PATH: &str = "/etc/nsswitch.conf";

/// Returns that line, and the same without `resolve`, if it names `resolve`.
pub(crate) fn without_resolve(text: &str) -> Option<(&str, String)> {
    let is_hosts = |line: &&str| line.split(':').next().is_some_and(|key| key.trim() == "hosts");
    let line = text.lines().rfind(is_hosts)?;
    let (services, comment) = line.split_at(line.find('#').unwrap_or(line.len()));
    let start = find_word(services, "resolve")?;
    let rest = services[start + "resolve".len()..].trim_start();
    // The actions in brackets belong to the service before them.
    let rest = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')).map_or(rest, |it| it.1);
    let kept = format!("{}{}", &services[..start], rest.trim_start());
    let dns = if find_word(&kept, "dns").is_some() { "" } else { " dns" };
    Some((line, format!("{}{dns} {comment}", kept.trim_end()).trim_end().to_owned()))
}

fn find_word(text: &str, word: &str) -> Option<usize> {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    text.match_indices(word).map(|(start, _)| start).find(|&start| {
        !text[..start].ends_with(is_in_word) && !text[start + word.len()..].starts_with(is_in_word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolve_and_its_actions_go_however_they_are_typed() {
        for (line, expected) in [
            (
                "hosts: files mdns4_minimal [NOTFOUND=return] resolve [!UNAVAIL=return] dns",
                Some("hosts: files mdns4_minimal [NOTFOUND=return] dns"),
            ),
            ("hosts:\tresolve[ !UNAVAIL=return ]files # ours", Some("hosts:\tfiles dns # ours")),
            (" hosts : files mdns resolve\r", Some(" hosts : files mdns dns")),
            ("hosts: files dns # resolve", None),
            ("#hosts: resolve", None),
        ] {
            let text = format!("passwd: files\n{line}\n");
            assert_eq!(without_resolve(&text).map(|(_, new)| new).as_deref(), expected, "{line}");
        }
    }
}
