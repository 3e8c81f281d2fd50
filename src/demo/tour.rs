//! What the demo prints.

use std::time::Duration;

use oblique_odoh::{PrivateKey, Protocol, Suite, binary_http};
use oblique_odoh_client::Path;
use oblique_service::{Context, Failure, print};
use oblique_upstream::{Error, ask_plain};
use oblique_wire::{Answer, QueryStyle, Question, RecordType};

use super::certificates::POLICY;
use super::layout::{Layout, Port};

pub(super) async fn resolve_and_explain(
    layout: &Layout,
    protocol: Protocol,
) -> Result<(), Failure> {
    let question = Question::new(NAME.parse()?, RecordType::A);
    let asking = ask_plain(layout.address(Port::Stub), &question, QueryStyle::BARE);
    let answer =
        tokio::time::timeout(Duration::from_secs(5), asking).await.unwrap_or(Err(Error::Timeout));
    let answer = answer.context("asking the stub")?;
    let [records, ..] = crate::query::sections(&answer.message)?;
    let Some(record) = records.first() else {
        let cause = answer.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        return Err(Failure::new(format_args!("the stub answered {}{cause}", answer.rcode())));
    };

    let (up, down) = sealed_sizes(layout, protocol, &question, &answer)?;
    let target = layout.address(Port::Target).port();
    print(format_args!(
        "Resolved through stub, proxy and target:\n\n  {record}\n\n\
         The stub saw    who asked, and {NAME} A\n\
         The proxy saw   the stub's address, the target localhost:{target}, and sealed messages of\n\
         \x20               {up} and {down} bytes; never the name or the answer\n\
         The target saw  {NAME} A, from the proxy's address; never the stub's\n\n\
         The target's private keys are wrapped under `{POLICY}`."
    ))
}

/// Returns how many bytes crossed the proxy each way. Sizes do not depend on the key, so any will do.
fn sealed_sizes(
    layout: &Layout,
    protocol: Protocol,
    question: &Question,
    answer: &Answer,
) -> Result<(usize, usize), Failure> {
    let key = PrivateKey::derive(protocol, Suite::MANDATORY, &[0; 32])?;
    let path = Path::new(protocol, None, layout.target_url().parse()?, None)?;
    let (sealed_query, _) = path.seal(key.public(), &question.to_query(QueryStyle::BARE))?;
    let sealer = key.open(&sealed_query)?;
    let dns = answer.message.to_vec();
    let reply = match protocol {
        Protocol::Odoh => dns,
        Protocol::Ohttp => binary_http::write_response(&http::Response::new(dns.into()))?,
    };
    Ok((sealed_query.len(), sealer.seal(&reply)?.len()))
}

pub(super) fn things_to_try(layout: &Layout) -> String {
    format!(
        "\nServing until Ctrl-C; configs and logs are in {folder}. Try:\n\n  \
         dig @127.0.0.1 -p {stub} oblique.test TXT\n  \
         oblique query {NAME} AAAA --ca {ca} \\\n      --proxy {proxy} --target {target}\n  \
         oblique ctl --socket {socket} trace {NAME}",
        folder = layout.folder.display(),
        stub = layout.address(Port::Stub).port(),
        ca = layout.file("ca.pem").display(),
        socket = layout.file("target.sock").display(),
        proxy = layout.proxy_url(),
        target = layout.target_url(),
    )
}

const NAME: &str = "www.oblique.test";
