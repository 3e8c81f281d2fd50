//! What an onlooker can learn from a server with Encrypted Client Hello, and bad hellos.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use oblique_testkit::{Daemon, Site, web};
use rustls::client::{EchConfig, EchMode, EchStatus};
use rustls::crypto::aws_lc_rs::{default_provider, hpke};
use rustls::crypto::hpke::{Hpke, HpkePublicKey};
use rustls::{ClientConfig, ClientConnection, HandshakeKind, RootCertStore};

const LONG_NAME: &str = "a-far-longer-name-than-the-other-one.of-the-same-server.test";

/// Returns a target with a second and larger certificate, and its ECH config list.
fn target(site: &Site) -> (Daemon, Vec<u8>) {
    site.pki.issue("long", |params| {
        let names =
            (0..20).map(|number| format!("n{number}.{LONG_NAME}")).chain([LONG_NAME.into()]);
        params.subject_alt_names =
            names.map(|name| rcgen::SanType::DnsName(name.try_into().unwrap())).collect();
    });
    let target = site.target(
        "ech.public-name = 'localhost'\ntls.extra = [{certificate = 'long.pem', key = 'long.key'}]",
    );
    let list = BASE64_STANDARD.decode(target.logged(" ech=")).unwrap();
    (target, list)
}

fn client(site: &Site, list: &[u8]) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(site.pki.certificate("ca")).unwrap();
    let ech = EchConfig::new(list.into(), hpke::ALL_SUPPORTED_SUITES).unwrap();
    let builder = ClientConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_ech(EchMode::Enable(ech)).unwrap();
    builder.with_root_certificates(roots).with_no_client_auth().into()
}

/// Makes one request. Returns how the handshake went, and how many bytes the server sent in all.
fn visit(target: &Daemon, tls: &Arc<ClientConfig>, name: &'static str) -> (HandshakeKind, usize) {
    let mut session = ClientConnection::new(tls.clone(), name.try_into().unwrap()).unwrap();
    let request = b"GET /none HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n";
    session.writer().write_all(request).unwrap();
    let mut tcp = TcpStream::connect(target.address).unwrap();
    let mut received = 0;
    loop {
        while session.wants_write() {
            session.write_tls(&mut tcp).unwrap();
        }
        let length @ 1.. = session.read_tls(&mut tcp).unwrap() else { break };
        received += length;
        session.process_new_packets().unwrap();
    }
    assert_eq!(session.ech_status(), EchStatus::Accepted);
    (session.handshake_kind().unwrap(), received)
}

#[test]
fn no_size_in_a_handshake_or_a_ticket_tells_two_hidden_names_apart() {
    let site = Site::default();
    let (target, list) = target(&site);
    let tls = client(&site, &list);
    for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
        let [short, long] = ["target.test", LONG_NAME].map(|name| visit(&target, &tls, name));
        assert_eq!((short.0, short), (kind, long));
    }
}

#[test]
fn a_server_with_ech_does_not_offer_http3() {
    let site = Site::default();
    let (target, _) = target(&site);
    assert_eq!(target.logged(" alpn="), "h2");
    for protocol in ["h2", "http/1.1"] {
        let reply = web::send(&site.pki.client(protocol), web::get(&target.url("/dns-query")));
        assert_eq!(web::header(&reply, "alt-svc"), "");
    }
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// Returns the body of a ClientHello whose only extension is ECH.
fn hello(extension: &[u8]) -> Vec<u8> {
    let extensions = with_length(&[&[0xfe, 0x0d][..], &with_length(extension)].concat());
    [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &extensions].concat()
}

#[test]
fn a_bad_inner_hello_and_bytes_after_the_outer_one_get_their_alerts() {
    const ILLEGAL_PARAMETER: u8 = 47;
    const DECODE_ERROR: u8 = 50;
    let site = Site::default();
    let (target, list) = target(&site);

    // This inner hello decrypts, but does not offer TLS 1.3.
    let (inner, config) = (hello(&[1]), &list[2..]);
    let (id, key) = (config[4], HpkePublicKey(config[9..41].to_vec()));
    let suite = hpke::DH_KEM_X25519_HKDF_SHA256_AES_128;
    let (secret, mut sealer) = suite.setup_sealer(&[b"tls ech\0", config].concat(), &key).unwrap();
    let outer = |payload: &[u8]| {
        hello(&[&[0, 0, 1, 0, 1, id][..], &with_length(&secret.0), &with_length(payload)].concat())
    };
    let sealed = sealer.seal(&outer(&vec![0; inner.len() + 16]), &inner).unwrap();

    let mut good = Vec::new();
    let session = ClientConnection::new(client(&site, &list), "target.test".try_into().unwrap());
    session.unwrap().write_tls(&mut good).unwrap();

    for (body, alert) in [
        (outer(&sealed), ILLEGAL_PARAMETER),
        (inner, ILLEGAL_PARAMETER),
        ([&good[9..], &[0]].concat(), DECODE_ERROR),
    ] {
        let message = [&[1, 0][..], &with_length(&body)].concat();
        let mut tcp = TcpStream::connect(target.address).unwrap();
        tcp.write_all(&[&[22, 3, 1][..], &with_length(&message)].concat()).unwrap();
        let mut reply = [0; 7];
        tcp.read_exact(&mut reply).unwrap();
        assert_eq!(reply, [21, 3, 3, 0, 2, 2, alert]);
    }
    assert_eq!(target.metric("ech_hellos_total malformed"), 3.0);
}
