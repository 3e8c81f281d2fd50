//! The JSON API, in the shape that Google and Cloudflare give it.

use bytes::Bytes;
use hickory_proto::op::Message;
use hickory_proto::rr::{RData, Record};
use http::header::{ACCEPT, ACCESS_CONTROL_ALLOW_ORIGIN};
use http::{HeaderValue, Request, Response, StatusCode};
use oblique_server::{Asker, Client, Doh, parameter, typed_response};
use oblique_wire::{Answer, Header, Name, Question, Rcode, RecordType};
use serde_json::{Value, json};

pub(crate) const PATH: &str = "/resolve";

/// Returns whether a GET at the DoH path is for this API.
pub(crate) fn is_wanted(request: &Request<Bytes>) -> bool {
    request.uri().query().is_some_and(|query| !query.starts_with("dns="))
        && parameter(request, "name").is_some()
        && parameter(request, "dns").is_none()
}

pub(crate) async fn respond(
    doh: &Doh,
    request: Request<Bytes>,
    client: &Client,
) -> Response<Bytes> {
    let started = tokio::time::Instant::now();
    let (status, body, lifetime) = match question(&request) {
        Ok(question) => {
            let asker = Asker::of_request(&request, client);
            let answer = doh.service.resolve(&question, asker, client).await;
            Doh::transport(&request).count_reply(&answer.message, started);
            let lifetime = answer.lifetime().filter(|_| answer.rcode() != Rcode::SERVFAIL);
            (StatusCode::OK, render(&question, &answer), Some(lifetime.unwrap_or(0).into()))
        }
        Err(error) => (StatusCode::BAD_REQUEST, json!({"error": error}), None),
    };
    let accept = request.headers().get(ACCEPT).and_then(|accept| accept.to_str().ok());
    let media_type = if accept.is_some_and(|accept| accept.contains(MEDIA_TYPE)) {
        MEDIA_TYPE
    } else {
        "application/json"
    };
    let mut response = typed_response(body.to_string().into(), media_type, lifetime);
    *response.status_mut() = status;
    response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    response
}

fn question(request: &Request<Bytes>) -> Result<Question, &'static str> {
    let name = parameter(request, "name").filter(|name| !name.is_empty()).ok_or("give a name")?;
    let name: Name = name.parse().map_err(|_| "the name is not a DNS name")?;
    let qtype = match parameter(request, "type").filter(|text| !text.is_empty()) {
        Some(text) => record_type(&text).ok_or("the type is not a record type or its number")?,
        None => RecordType::A,
    };
    let flag = |name| match parameter(request, name).as_deref() {
        None | Some("0" | "false") => Ok(false),
        Some("" | "1" | "true") => Ok(true),
        Some(_) => Err("`do` and `cd` are true or false"),
    };
    let mut question = Question::new(name, qtype);
    question.dnssec_ok = flag("do")?;
    question.checking_disabled = flag("cd")?;
    Ok(question)
}

fn record_type(text: &str) -> Option<RecordType> {
    text.parse().map(RecordType).ok().or_else(|| text.to_ascii_uppercase().parse().ok())
}

fn render(question: &Question, answer: &Answer) -> Value {
    let Ok(message) = Message::from_vec(&answer.message) else {
        return render(question, &Answer::empty(question, Rcode::SERVFAIL));
    };
    let mut body = json!({
        "Status": answer.rcode().0,
        "TC": false,
        "RD": true,
        "RA": true,
        "AD": answer.header().has(Header::AD),
        "CD": question.checking_disabled,
        "Question": [{"name": question.name, "type": question.qtype.0}],
    });
    for (title, records) in [
        ("Answer", &message.answers),
        ("Authority", &message.authorities),
        ("Additional", &message.additionals),
    ] {
        if !records.is_empty() {
            body[title] = records.iter().map(record).collect();
        }
    }
    if let Some(error) = &answer.error {
        body["Comment"] = format!("EDE({}): {}", error.code, error.text).into();
    }
    body
}

fn record(record: &Record) -> Value {
    let data = match &record.data {
        RData::TXT(text) => {
            text.txt_data.iter().map(|part| quoted(part)).collect::<Vec<_>>().join(" ")
        }
        // The generic form of RFC 3597.
        RData::Unknown { rdata, .. } => {
            format!("\\# {} {}", rdata.anything.len(), hex::encode(&rdata.anything))
        }
        other => other.to_string(),
    };
    json!({
        "name": record.name.to_ascii(),
        "type": u16::from(record.record_type()),
        "TTL": record.ttl,
        "data": data,
    })
}

/// Returns a string of a TXT record as a master file has it.
fn quoted(bytes: &[u8]) -> String {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).into(),
        _ => format!("\\{byte:03}"),
    };
    format!("\"{}\"", bytes.iter().map(escape).collect::<String>())
}

const MEDIA_TYPE: &str = "application/dns-json";
