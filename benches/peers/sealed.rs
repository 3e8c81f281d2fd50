//! Loads of oblivious queries that other people's libraries have sealed.

use std::net::SocketAddr;
use std::time::Instant;

use aws_lc_rs::agreement::{self, UnparsedPublicKey, X25519};
use oblique_odoh::binary_http;
use oblique_testkit::{Daemon, Site, dns, web};
use odoh_rs::{ObliviousDoHConfigs, ObliviousDoHMessagePlaintext};

use crate::load::Load;
use crate::median;

/// Returns POSTs to `url` of one query that odoh-rs has sealed for `target`. No server here
/// remembers a sealed query, so each POST costs what a new one would.
pub(crate) fn sealed_load(site: &Site, target: SocketAddr, url: &str) -> Load {
    let tls = site.pki.client("h2");
    let list_url = format!("https://localhost:{}/.well-known/odohconfigs", target.port());
    let mut list = web::send(&tls, web::get(&list_url)).into_body();
    let configs: ObliviousDoHConfigs = odoh_rs::parse(&mut list).unwrap();
    let key = configs.supported().remove(0).into();
    let query = dns::query("n1.any.z.test", "A").to_vec().unwrap();
    let plaintext = ObliviousDoHMessagePlaintext::new(&query, 128 - query.len());
    let (sealed, secret) = odoh_rs::encrypt_query(&plaintext, &key, &mut rand::rng()).unwrap();
    let body = odoh_rs::compose(&sealed).unwrap().freeze();

    let mut reply = web::send(&tls, web::post(url, web::ODOH, body.clone())).into_body();
    let opened =
        odoh_rs::decrypt_response(&plaintext, &odoh_rs::parse(&mut reply).unwrap(), secret);
    let answer = dns::Message::from_vec(&opened.unwrap().into_msg()).unwrap();
    assert_eq!(dns::summary(&answer), "NoError 192.0.2.2");

    let file = format!("sealed-{}", target.port());
    site.write(&file, body);
    let url = url.replacen("localhost", "127.0.0.1", 1);
    Load::H2load(format!("-d {file} -H content-type:{} -c 4 -m 50 {url}", web::ODOH))
}

/// The same for OHTTP, with a query that the `ohttp` crate has sealed, padded as our stub's are.
pub(crate) fn ohttp_load(site: &Site, target: &Daemon) -> Load {
    let tls = site.pki.client("h2");
    let url = target.url("/.well-known/ohttp-gateway");
    let list = web::send(&tls, web::get(&url)).into_body();
    let query = dns::query("n1.any.z.test", "A").to_vec().unwrap();
    let request = binary_http::write_request("localhost", "/dns-query", &query).unwrap();
    let client = ohttp::ClientRequest::from_encoded_config_list(&list).unwrap();
    let (body, opener) = client.encapsulate(&request).unwrap();

    let reply = web::send(&tls, web::post(&url, "message/ohttp-req", body.clone())).into_body();
    let (_, answer) = binary_http::read_response(&opener.decapsulate(&reply).unwrap()).unwrap();
    assert_eq!(dns::summary(&dns::Message::from_vec(&answer).unwrap()), "NoError 192.0.2.2");

    site.write("sealed-ohttp", body);
    let url = url.replacen("localhost", "127.0.0.1", 1);
    Load::H2load(format!("-d sealed-ohttp -H content-type:message/ohttp-req -c 4 -m 50 {url}"))
}

/// Returns what one X25519 takes.
pub(crate) fn agreement_microseconds() -> f64 {
    const COUNT: u32 = 5000;
    let private = agreement::PrivateKey::generate(&X25519).unwrap();
    let public = private.compute_public_key().unwrap();
    let round = |()| {
        let started = Instant::now();
        for _ in 0..COUNT {
            let peer = UnparsedPublicKey::new(&X25519, std::hint::black_box(public.as_ref()));
            agreement::agree(&private, peer, (), |_| Ok(())).unwrap();
        }
        started.elapsed().as_secs_f64() * 1e6 / f64::from(COUNT)
    };
    median([(); 3].map(round).into())
}
