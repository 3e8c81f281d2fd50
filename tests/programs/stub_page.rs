//! The status page, over plain HTTP. `tests/interop` has it in a browser.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use oblique_testkit::dns::{self, ask, query};
use oblique_testkit::{Site, assert_has, eventually, free_address, output, web};

use crate::oblivious_path::ANY;
use crate::stub_home::{chain, ctl};

/// Sends a request with exactly those header lines, and returns the whole response.
fn send(page: SocketAddr, method_and_path: &str, headers: &str, body: &str) -> String {
    let mut stream = TcpStream::connect(page).unwrap();
    let length = body.len();
    write!(stream, "{method_and_path} HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn the_page_shows_the_state_and_keeps_names_and_rules_as_text() {
    let site = Site::default();
    let page = free_address();
    site.write("<i>ads", "ads.any.z.test # <script>alert(1)</script>\n");
    let [target, mut proxy, stub] =
        chain(&site, &format!("page.listen = '{page}'\nblock-lists = '<i>ads'"));
    assert_eq!(ask(stub.address, "private.any.z.test"), ANY);
    ask(stub.address, "ads.any.z.test");
    let html = web::fetch(page, "/?name=ads.any.z.test");
    assert_has!(
        html,
        "DNS works",
        proxy.address.port(),
        target.address.port(),
        "default-src 'none'"
    );
    assert_has!(html, "<strong>2</strong> queries", "<strong>1</strong> blocked", "1 rule, ");
    assert_has!(html, "ads.any.z.test is blocked", "&lt;script&gt;", "&lt;i&gt;ads");
    assert!(!html.contains("private.any"), "no log is kept by default");

    assert!(stub.reload("page.recent-queries = 10"));
    let mut hostile = query("a.any.z.test", "A");
    let name = hostile.queries[0].name().prepend_label(&b"\"><img>"[..]).unwrap();
    hostile.queries[0].set_name(name);
    dns::send(stub.address, &hostile);
    let html = html + &web::fetch(page, "/?name=%22%3E%3Cimg%3E");
    assert_has!(html, "&lt;img&gt;.a.any.z.test");
    assert!(
        ["<script>", "<img", "<i>", "://"].iter().all(|markup| !html.contains(markup)),
        "{html}"
    );

    proxy.kill();
    ask(stub.address, "b.any.z.test");
    eventually("the outage", || web::fetch(page, "/").contains("DNS is down"));
}

#[test]
fn no_other_site_can_read_the_page_and_its_buttons_need_the_password() {
    let site = Site::default();
    let page = free_address();
    site.write("ads", "ads.any.z.test");
    let settings =
        format!("page.listen = '{page}'\npage.names = 'router.lan'\nblock-lists = 'ads'");
    let [target, _proxy, stub] = chain(&site, &settings);
    assert_has!(send(page, "GET /", "Host: rebound.example", ""), "403");
    assert_has!(send(page, "GET /", "Host: Router.lan:8053", ""), "200 OK");
    for origin in [
        "",
        "\r\nOrigin: null",
        "\r\nOrigin: http://evil.example",
        "\r\nOrigin: http://127.0.0.1:1",
    ] {
        let reply = send(page, "POST /pause", &format!("Host: {page}{origin}"), "for=5m");
        assert_has!(reply, "403", "only the page itself");
    }
    assert_has!(web::fetch(page, "/pause?for=5m"), "404");
    let asked = target.metric("oblique_queries_total");
    send(page, "GET /?name=www.z.test", &format!("Host: {page}\r\nSec-Fetch-Site: cross-site"), "");
    assert_eq!(target.metric("oblique_queries_total"), asked);
    let own = format!("Host: {page}\r\nOrigin: http://{page}");
    // Any user of the machine could send this.
    assert_has!(send(page, "POST /pause", &own, "for=5m"), "403", "page.password-file");
    assert!(!web::fetch(page, "/?name=ads.any.z.test").contains("method=\"post\""));
    assert_has!(ask(stub.address, "ads.any.z.test"), "0.0.0.0 blocked");

    site.write("password", "sesame");
    assert!(stub.reload("page.password-file = 'password'"));
    let password = format!("Authorization: Basic {}", BASE64_STANDARD.encode("me:sesame"));
    let other = format!("Host: {page}\r\nOrigin: http://evil.example\r\n{password}");
    assert_has!(send(page, "POST /pause", &other, "for=5m"), "403");
    let own = format!("{own}\r\n{password}");
    assert_has!(
        send(page, "POST /allow", &own, "name=ads.any.z.test&for=soon"),
        "400",
        "not a duration"
    );
    assert_has!(send(page, "POST /allow", &own, "name=ads.any.z.test&for=10m"), "303");
    assert_eq!(ask(stub.address, "ads.any.z.test"), ANY);

    let url = format!("url=https://{}/list", free_address());
    for (action, undo, form, shown) in [
        ("allow/always", "allow", "name=tv.example&for=0s", "Always allowed"),
        ("block", "unblock", "name=tv.example", "Blocked by you"),
        ("subscribe", "unsubscribe", url.as_str(), "Remove the list"),
    ] {
        for (action, is_shown) in [(action, true), (undo, false)] {
            assert_has!(send(page, &format!("POST /{action}"), &own, form), "303");
            assert_eq!(send(page, "GET /", &own, "").contains(shown), is_shown, "{action}");
        }
    }
}

#[test]
fn no_other_site_can_read_the_stubs_metrics() {
    let site = Site::default();
    let [target, _proxy, stub] = chain(&site, "");
    let get =
        |server, path: &str| send(server, &format!("GET {path}"), "Host: router.lan:9530", "");
    for path in ["/metrics", "/readyz"] {
        assert_has!(get(stub.metrics, path), "403 Forbidden", "page.names");
    }
    assert_has!(get(target.metrics, "/metrics"), "200 OK");
    assert!(stub.reload("page.names = 'router.lan'"));
    assert_has!(get(stub.metrics, "/metrics"), "200 OK");
}

#[test]
fn beyond_loopback_the_page_demands_a_password() {
    let site = Site::default();
    let line = "oblique-client --server tls://192.0.2.1 --page 0.0.0.0:8053 --check";
    let (status, _, error) = output(&mut site.command(line));
    assert_eq!(status, 2);
    assert_has!(error, "page.password-file");

    let page = free_address();
    site.write("password", "open: sesame\r\n");
    let _chain = chain(
        &site,
        &format!("page.listen = '0.0.0.0:{}'\npage.password-file = 'password'", page.port()),
    );
    let with = |credentials: &str| {
        let header =
            format!("Host: {page}\r\nAuthorization: Basic {}", BASE64_STANDARD.encode(credentials));
        send(page, "GET /", &header, "")
    };
    assert_has!(web::fetch(page, "/"), "401", "Basic realm");
    assert_has!(with("me:open"), "401");
    assert_has!(with("me:open: sesame"), "200 OK", "oblique-browser=");
}

#[test]
fn the_headline_follows_real_answers_and_a_route_is_checked_when_the_page_is_opened() {
    let site = Site::default();
    let page = free_address();
    let [mut target, _proxy, stub] = chain(&site, &format!("page.listen = '{page}'"));
    assert_has!(web::fetch(page, "/"), "DNS works", "No name has been looked up", "A route last");
    // The target answers its probes, but its forwarder is dead.
    for number in 0..4 {
        assert_has!(ask(stub.address, &format!("n{number}.example")), "ServFail");
    }
    assert_has!(web::fetch(page, "/"), "Lookups are failing", "4 of the last 4 lookups failed");
    assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
    assert_has!(web::fetch(page, "/"), "DNS works", "4 of the last 5 lookups failed");

    // No query follows, so only the page's own check can notice.
    target.kill();
    eventually("the outage", || web::fetch(page, "/").contains("DNS is down"));
}

#[test]
fn the_page_names_everyone_who_gets_names_past_the_routes() {
    let site = Site::default();
    let (page, plain, router) = (free_address(), dns::Fake::resolver(), free_address());
    let settings =
        format!("page.listen = '{page}'\nbootstrap = '{}'\nplain.fallback = true", plain.address);
    let [_target, mut proxy, stub] = chain(&site, &settings);
    let html = web::fetch(page, "/");
    assert_has!(html, "machine encrypted.", "class=\"weak\"", "<strong>One operator runs both");
    assert!(!html.contains("A plain resolver"), "{html}");

    assert!(stub.reload(&format!(
        "plain.bypass = 'ntp.test'\nrule = [{{zone = 'lan', forward = '{router}'}}]"
    )));
    let html = web::fetch(page, "/");
    assert_has!(html, "but for those", plain.address, "under ntp.test", router, "under lan");

    proxy.kill();
    eventually("the fallback", || {
        web::fetch(page, "/").contains("every name, while no route works")
    });
    ctl(&site, "portal");
    assert_has!(web::fetch(page, "/"), "every name, while you log in");
}

#[test]
fn a_blocked_row_is_explained_for_its_own_type_and_can_be_shown_alone() {
    let site = Site::default();
    let page = free_address();
    site.write("ads", "||v6.any.z.test^$dnstype=AAAA\nads.any.z.test");
    let settings = format!("page.listen = '{page}'\npage.recent-queries = 9\nblock-lists = 'ads'");
    let [_target, _proxy, stub] = chain(&site, &settings);
    ask(stub.address, "fine.any.z.test");
    dns::send(stub.address, &query("v6.any.z.test", "AAAA"));
    let html = web::fetch(page, "/?show=blocked");
    assert!(web::fetch(page, "/").contains("fine.any") && !html.contains("fine.any"));
    let link = html.split('"').find(|text| text.starts_with("/?name=v6")).unwrap();
    assert_has!(web::fetch(page, &link.replace("&amp;", "&")), "is blocked for the type AAAA");

    assert_has!(web::fetch(page, "/?name=Ads.Any.z.test%2Fpath"), "ads.any.z.test is blocked");
    ctl(&site, "allow ads.any.z.test --for 7190s");
    assert_has!(web::fetch(page, "/"), "and the names below it, for 1 hour 59 minutes more");
}
