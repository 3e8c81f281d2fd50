//! Why a line is skipped.

/// Why a line of a list has no effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum SkipReason {
    #[error("it is in no syntax that is understood")]
    UnknownSyntax,
    #[error("it holds no valid domain name")]
    BadName,
    #[error("it is about URLs or the contents of pages, which DNS does not see")]
    ForBrowsers,
    #[error("it could be a pattern or a regular expression; write it as /REGEX/")]
    Ambiguous,
    #[error("it would block every name")]
    MatchesEverything,
    #[error(
        "it gives an address or an alias, which a subscription may do only under rewrite-lists"
    )]
    NotTrusted,
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("it has a modifier other than important, badfilter, dnstype, denyallow and dnsrewrite")]
    UnknownModifier,
    #[error("it names a record type that does not exist")]
    BadType,
    #[error("its regular expression is not valid, or needs look-around or back-references")]
    BadRegex,
    #[error("its regular expression is too large")]
    RegexTooLarge,
    #[error("the list has over 5,000,000 rules, or over 100,000 for addresses and $badfilter")]
    TooManyRules,
    #[error("the list has over 4,096 patterns and regular expressions")]
    TooManyPatterns,
    #[error("the list has over 16,384 different addresses and sets of modifiers")]
    TooManyEffects,
    #[error("the list has used up its memory: 96 MiB, or its part of limits.max-memory")]
    TooLarge,
    #[error("the list's patterns and modifiers could make a query too slow")]
    TooSlow,
    #[error("the list repeats this rule many times, or has over 64 for its name")]
    Crowded,
}
