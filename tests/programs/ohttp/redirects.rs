//! Gateways that are not at their well-known path.

use std::net::SocketAddr;

use oblique_testkit::dns::ask;
use oblique_testkit::web::{self, Bytes, Fake, Response};
use oblique_testkit::{Daemon, Site, assert_has, free_address, stdout};

use super::{ANSWER, GATEWAY, ohttp_target};

/// Serves the gateway of `target` at `/gateway`, and redirects the well-known path to `location`.
fn moved_gateway(site: &Site, target: &Daemon, location: &str) -> Fake {
    let (tls, address, location) =
        (site.pki.client("http/1.1"), target.address, location.to_owned());
    Fake::new(&site.pki, move |mut request| match request.uri().path() {
        "/gateway" => {
            *request.uri_mut() = GATEWAY.parse().unwrap();
            web::pass_on(&tls, request, address)
        }
        GATEWAY if !location.is_empty() => Response::builder()
            .status(308)
            .header("location", &location)
            .body(Bytes::new())
            .unwrap(),
        _ => web::reply(404, "text/plain", ""),
    })
}

fn ask_through(site: &Site, listed: &[SocketAddr], gateway: &Fake, more: &str) -> String {
    let proxy = site.proxy(listed, "");
    let stub = site.stub(&[proxy.address], &[], &ohttp_target(&gateway.url(""), more));
    ask(stub.address, "www.z.test")
}

#[test]
fn a_gateways_redirect_is_followed_under_the_proxys_policy_and_only_three_times() {
    let site = Site::default();
    let target = site.target("");
    let near = moved_gateway(&site, &target, "/gateway");
    assert_eq!(ask_through(&site, &[near.address], &near, ""), ANSWER);
    // The stub has been redirected too, but does not tell the proxy where to.
    let posts: Vec<_> = near.seen("POST").iter().map(|post| post.uri().path().to_owned()).collect();
    assert!(posts.chunks(2).all(|pair| pair == [GATEWAY, "/gateway"]), "{posts:?}");

    let far = moved_gateway(&site, &target, &near.url("/gateway"));
    assert_eq!(ask_through(&site, &[far.address, near.address], &far, ""), ANSWER);
    let requests = || near.seen("GET").len() + near.seen("POST").len();
    let before = requests();
    assert_has!(ask_through(&site, &[far.address], &far, ""), "ServFail");
    assert_eq!(requests(), before);

    for (location, requests) in [(GATEWAY.into(), 4), (format!("http://{}/", free_address()), 1)] {
        let gateway = moved_gateway(&site, &target, &location);
        let proxy = site.proxy(&[gateway.address], "");
        let host = format!("localhost:{}", gateway.address.port());
        let url = proxy.url(&format!("/proxy?targethost={host}&targetpath={GATEWAY}"));
        assert_eq!(super::send(&site, web::get(&url)).status(), 502);
        assert_eq!(gateway.seen("GET").len(), requests);
    }
}

#[test]
fn the_stub_can_name_a_listed_gateways_own_path() {
    let site = Site::default();
    let target = site.target("pinned-key = true");
    let key = target.logged(r#"suite=x25519-aes128gcm mode="ohttp" key="#);
    let gateway = moved_gateway(&site, &target, "");
    let settings = format!(", key = '{key}', gateway-path = '/gateway'");
    assert_eq!(ask_through(&site, &[gateway.address], &gateway, &settings), ANSWER);

    let url = moved_gateway(&site, &target, "/gateway");
    let line = format!("oblique query www.z.test --ca ca.pem --target {} -m ohttp", url.url(""));
    assert_has!(stdout(&mut site.command(&format!("{line} --gateway-path /gateway"))), "192.0.2.1");
}
