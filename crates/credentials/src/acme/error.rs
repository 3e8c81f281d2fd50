//! Why ACME failed, in words that name the real cause.

use std::path::PathBuf;
use std::sync::LazyLock;

use http::StatusCode;
use instant_acme::Problem;
use oblique_service::metrics::{IntCounterVec, counters};
use oblique_service::{FileError, printable};
use oblique_tls::CertificateError;
use oblique_tls::pem::PemError;
use oblique_upstream::TrustError;

use crate::provider_error::ProviderError;

/// Why a certificate could not be obtained, saved or revoked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum AcmeError {
    #[error("cannot reach the CA at {authority}: {cause}{}", trust_hint(.cause))]
    Unreachable { authority: String, cause: oblique_upstream::Error },
    #[error("the CA is not working: it answers {0}")]
    Unavailable(StatusCode),
    #[error("the CA did not finish the order in time")]
    TimedOut,
    #[error("{0} is not an ACME directory")]
    NotADirectory(String),
    #[error("the CA's rate limit is reached: {0}")]
    RateLimited(String),
    #[error("the CA could not validate {domain}: {detail}{}", validation_hint(.kind))]
    Validation { domain: String, kind: String, detail: String },
    #[error("the CA does not offer the tls-alpn-01 challenge")]
    NoChallenge,
    #[error("the CA serves only its customers; give --acme-eab-key-id and --acme-eab-key")]
    NeedsExternalAccount,
    #[error("the CA has no profile `{wanted}`; it offers {offered}")]
    UnknownProfile { wanted: String, offered: String },
    #[error("the CA refused: {detail} ({kind})")]
    Refused { kind: String, detail: String },
    #[error("the CA's reply makes no sense: {0}")]
    BadReply(String),
    #[error("{}: it must hold the key from the CA, in base64", .0.display())]
    BadExternalKey(PathBuf),
    #[error("this kind of key cannot sign a revocation")]
    CannotSign,
    #[error("cannot use the fleet's key or store: {0}")]
    Fleet(ProviderError),
    #[error("another machine of the fleet has taken the order over")]
    ClaimLost,
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Pem(#[from] PemError),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl AcmeError {
    /// Makes every series of the failure counter appear, at zero.
    pub(crate) fn export_zeros() {
        for reason in ["unreachable", "rate_limited", "validation", "refused", "storage", "other"] {
            FAILURES.with_label_values(&[reason]);
        }
    }

    pub(super) fn count(&self) {
        let reason = match self {
            Self::Unreachable { .. } | Self::Unavailable(_) | Self::TimedOut => "unreachable",
            Self::RateLimited(_) => "rate_limited",
            Self::Validation { .. } | Self::NoChallenge => "validation",
            Self::NeedsExternalAccount | Self::UnknownProfile { .. } | Self::Refused { .. } => {
                "refused"
            }
            Self::File(_) | Self::Fleet(_) => "storage",
            _ => "other",
        };
        FAILURES.with_label_values(&[reason]).inc();
    }

    /// Returns whether the CA refused with that kind of problem, such as `badNonce`.
    pub(super) fn is_refusal(&self, wanted: &str) -> bool {
        matches!(self, Self::Refused { kind, .. } if kind == wanted)
    }

    pub(super) fn validation(domain: String, problem: &Problem) -> Self {
        Self::Validation { domain, kind: kind_of(problem), detail: detail_of(problem) }
    }
}

impl From<Problem> for AcmeError {
    fn from(problem: Problem) -> Self {
        let kind = kind_of(&problem);
        match kind.as_str() {
            "rateLimited" => Self::RateLimited(detail_of(&problem)),
            "externalAccountRequired" => Self::NeedsExternalAccount,
            _ => Self::Refused { kind, detail: detail_of(&problem) },
        }
    }
}

fn kind_of(problem: &Problem) -> String {
    let urn = problem.r#type.as_deref().unwrap_or("unknown");
    printable(urn.trim_start_matches("urn:ietf:params:acme:error:"))
}

fn detail_of(problem: &Problem) -> String {
    let first_subproblem = problem.subproblems.iter().filter_map(|sub| sub.detail.as_ref()).take(1);
    let details = problem.detail.iter().chain(first_subproblem);
    let text = details.cloned().collect::<Vec<_>>().join(": ");
    text.chars().filter(|c| !c.is_control()).take(MAX_DETAIL).collect()
}

fn trust_hint(cause: &oblique_upstream::Error) -> &'static str {
    match cause {
        oblique_upstream::Error::Certificate(_) => "; give a private CA's root as --acme-ca",
        _ => "",
    }
}

fn validation_hint(kind: &str) -> &'static str {
    match kind {
        "connection" | "tls" | "unauthorized" | "incorrectResponse" => {
            "; TCP port 443 of that name must reach this server, with nothing ending TLS on the way"
        }
        "dns" => "; check that name's address records",
        "caa" => "; that name's CAA records must allow this CA",
        _ => "",
    }
}

/// A detail may end in a long link, such as the one that unpauses an account.
const MAX_DETAIL: usize = 2000;

static FAILURES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters(
        "oblique_acme_failures_total",
        "Failures to order, save or revoke a certificate.",
        &["reason"],
    )
});
