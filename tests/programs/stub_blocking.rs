//! Block lists: their syntaxes, who wins, subscriptions, groups, and the commands about them.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;

use oblique_testkit::dns::{self, Message, ask, query, summary};
use oblique_testkit::{Site, ZONE, assert_has, eventually, free_address, stdout, web};
use parking_lot::Mutex;

use crate::oblivious_path::ANY;
use crate::stub_home::{chain, ctl};

fn json(site: &Site, command: &str) -> serde_json::Value {
    serde_json::from_str(&ctl(site, &format!("{command} --json"))).unwrap()
}

#[test]
fn lists_in_every_common_syntax_block_what_their_authors_mean() {
    let site = Site::default();
    let world = dns::Fake::resolver();
    site.write("one", "");
    site.write("two", "@@||kid.com^");
    let [_target, _proxy, stub] = site.chain([
        &format!("resolver.forward = '{}'", world.address),
        "",
        "block-lists = ['one', 'two']",
    ]);
    let (blocked, resolved) = ("NoError 0.0.0.0 blocked by one", "NoError 192.0.2.7");
    for (list, name, expected) in [
        ("|one.shop.com^", "one.shop.com", blocked),
        ("||pixel*.shop.com^", "pixel7.shop.com", blocked),
        ("||*.actor^", "x.actor", blocked),
        ("||ads.shop.com", "ads.shop.com", blocked),
        ("||ads.shop.com^\n@@|ok.ads.shop.com^|", "ok.ads.shop.com", resolved),
        ("||old.shop.com^\n||old.shop.com^$badfilter", "old.shop.com", resolved),
        ("||kid.com^$important", "kid.com", blocked),
        ("||kid.com^", "kid.com", resolved),
        ("@ SOA ns. me. 1 2 3 4 5\nads.shop.com CNAME .", "ads.shop.com", blocked),
        ("local=/ads.shop.com/", "ads.shop.com", blocked),
        ("address=/ads.shop.com/#", "ads.shop.com", blocked),
        ("local-zone: \"ads.shop.com.\" always_nxdomain", "ads.shop.com", blocked),
        ("^ad[sx]?[0-9]*\\.", "ads.shop.com", blocked),
        ("||shop.com^$dnstype=A", "shop.com", "NoError blocked by one"),
        ("||192.0.2.7^", "shop.com", "NoError 0.0.0.0 its address is blocked by one"),
        ("192.0.2.120 www.search.example", "www.search.example", "NoError 192.0.2.120"),
    ] {
        site.write("one", list);
        assert!(stub.reload(""));
        assert_eq!(ask(stub.address, name), expected, "{list}");
    }
}

#[test]
fn checking_lists_every_line_that_is_skipped() {
    let site = Site::default();
    site.write("ads", "a.test\n||b.test^$third-party\n\n\x1b[2Jc.test##.banner\n");
    site.write("hosts", "10.0.0.1 nas\nnas 10.0.0.1\n");
    site.write(
        "c.toml",
        "block-lists = 'ads'\nhosts = 'hosts'\nserver = [{url = 'tls://192.0.2.1'}]",
    );
    let printed = stdout(&mut site.command("oblique-client --config c.toml --check"));
    assert_has!(
        printed,
        "ads:2: skipped, as it has a modifier",
        "ads:4: skipped",
        "hosts:2: skipped"
    );
    assert!(printed.lines().count() == 4 && !printed.contains('\x1b'), "{printed}");
}

#[test]
fn a_tracker_behind_an_alias_is_blocked_and_the_user_can_ask_why_allow_and_pause() {
    let site = Site::default();
    site.write("z.zone", format!("{ZONE}stats CNAME shop.tracker.any\n"));
    site.write("ads.txt", "! Title\n\n||tracker.any.z.test^\n");
    let [_target, _proxy, stub] = chain(&site, "block-lists = 'ads.txt'");
    let is_blocked = |name| ask(stub.address, name).starts_with("NoError 0.0.0.0");
    for _miss_then_hit in 0..2 {
        let reply = dns::send(stub.address, &query("stats.z.test", "A"));
        assert_eq!(summary(&reply), "NoError 0.0.0.0 an alias is blocked by ads.txt");
        assert_eq!(dns::option(&reply, 15).unwrap()[..2], [0, 15]);
    }
    assert_eq!(
        ctl(&site, "why https://stats.z.test/page"),
        "stats.z.test is blocked, because it leads to shop.tracker.any.z.test\n  list   ads.txt\n  line   3\n  rule   ||tracker.any.z.test^\n  \
         link   stats.z.test. is asked on the default route\n  link   shop.tracker.any.z.test. is blocked by a list\n"
    );
    assert_eq!(json(&site, "why www.z.test")["blocked"], false);

    ctl(&site, "allow stats.z.test --for 10m");
    assert!(stub.reload(""));
    assert!(!is_blocked("stats.z.test") && is_blocked("x.tracker.any.z.test"));
    assert_has!(ctl(&site, "why stats.z.test"), "you have allowed it");
    ctl(&site, "allow stats.z.test --for 0s");
    assert!(is_blocked("stats.z.test"));

    ctl(&site, "pause 5m");
    assert!(!is_blocked("stats.z.test") && !is_blocked("x.tracker.any.z.test"));
    assert_has!(ctl(&site, "status"), "blocking is paused", "ads.txt: 1 rule,");
    ctl(&site, "pause 1s");
    eventually("the end of the pause", || is_blocked("stats.z.test"));

    site.write("ads.txt", "other.test\nother.test\nother.test\n");
    assert_eq!(
        json(&site, "why stats.z.test")["rule"],
        serde_json::Value::Null,
        "the file has changed"
    );
}

#[test]
fn groups_of_devices_have_lists_of_their_own() {
    let site = Site::default();
    site.write("z.zone", format!("{ZONE}fun CNAME games.any\n"));
    site.write("ads", "ads.any.z.test");
    site.write("games", "games.any.z.test");
    let groups = "group = [{name = 'kids', clients = '127.0.0.8/30', block-lists = 'games'}, \
                  {name = 'work', clients = '127.0.0.20', inherit = false}]";
    let [_target, _proxy, stub] = chain(&site, &format!("block-lists = 'ads'\n{groups}"));
    let is_blocked = |host: u8, name| {
        let socket = UdpSocket::bind(SocketAddr::from(([127, 0, 0, host], 0))).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(10))).unwrap();
        socket.send_to(&query(name, "A").to_vec().unwrap(), stub.address).unwrap();
        let mut reply = [0; 1232];
        let length = socket.recv(&mut reply).unwrap();
        summary(&Message::from_vec(&reply[..length]).unwrap()).starts_with("NoError 0.0.0.0")
    };
    // The alias comes from the cache for all but the first of them.
    for (host, expected) in
        [(9, [true, true, true]), (1, [true, false, false]), (9, [true; 3]), (20, [false; 3])]
    {
        let names = ["ads.any.z.test", "games.any.z.test", "fun.z.test"];
        assert_eq!(names.map(|name| is_blocked(host, name)), expected, "127.0.0.{host}");
    }
    assert_has!(ctl(&site, "why fun.z.test --client 127.0.0.9"), "is blocked", "group  kids");
}

#[test]
fn a_subscription_is_fetched_through_the_routes_and_kept_and_the_users_own_rules_win() {
    let site = Site::default();
    let list = "||ads.any.z.test^\n@@||mine.any.z.test^$important\n||fine.any.z.test^$important\n";
    let host = web::Fake::new(&site.pki, move |request| {
        if request.uri().path() == "/moved" {
            return web::Response::builder()
                .status(302)
                .header("location", "list")
                .body("".into())
                .unwrap();
        }
        let is_known = request.headers().get("if-none-match").is_some_and(|tag| tag == "\"1\"");
        let mut reply = if is_known {
            web::reply(304, "text/plain", "")
        } else {
            web::reply(200, "text/plain", list)
        };
        reply.headers_mut().insert("etag", "\"1\"".parse().unwrap());
        reply
    });
    // Only the target knows the host's name, which the user has even blocked.
    let world = dns::Fake::new(|seen| Some((0, seen.reply([127, 0, 0, 1], 300))));
    site.write("mine", "mine.any.z.test\nproxy.test");
    site.write("fine", "fine.any.z.test");
    let label = format!("proxy.test:{}/moved", host.address.port());
    let settings = format!(
        "state-dir = 's'\nservice.control-socket = 's/client.sock'\nlist-refresh = '1s'\nallow-lists = 'fine'\n\
         block-lists = ['https://{label}?token=secret', 'https://{}/dead', 'file:///missing', 'mine']",
        free_address()
    );
    let [_target, _proxy, mut stub] =
        site.chain([&format!("resolver.forward = '{}'", world.address), "", &settings]);
    let blocked = format!("NoError 0.0.0.0 blocked by {label}");
    eventually("the list", || ask(stub.address, "ads.any.z.test") == blocked);
    assert_eq!(ask(stub.address, "mine.any.z.test"), "NoError 0.0.0.0 blocked by mine");
    assert_eq!(ask(stub.address, "fine.any.z.test"), ANY);
    assert_eq!(json(&site, "why ads.any.z.test")["rule"], "||ads.any.z.test^");
    eventually("a conditional request", || {
        host.seen("GET").iter().any(|request| request.headers().contains_key("if-none-match"))
    });
    assert_has!(ctl(&site, "status"), "no copy yet", "connection refused", "missing");
    assert_eq!(stub.log().matches("downloaded a list").count(), 1);
    assert!(!stub.log().contains("secret"));

    drop(host);
    stub.kill();
    stub.start_again();
    assert_eq!(ask(stub.address, "ads.any.z.test"), blocked);
}

#[test]
fn a_list_whose_host_gets_no_address_is_reported_with_the_cause() {
    let site = Site::default();
    site.write("z.zone", format!("{ZONE}nas A 127.0.0.1\nmail TXT none\n"));
    let lists = "block-lists = ['https://nas.z.test/list', 'https://mail.z.test/list']";
    let [_target, _proxy, stub] = chain(&site, &format!("filter-rebinding = true\n{lists}"));
    for cause in ["a public name gave a private address", "the name has none"] {
        eventually(cause, || stub.log().contains(&format!("cannot find its address: {cause}")));
    }
}

/// Starts a web server that gives the same bytes to every request, and closes.
fn raw_server(response: Arc<Mutex<String>>) -> SocketAddr {
    let listener = TcpListener::bind(free_address()).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok);
            head.take_while(|line| !line.is_empty()).for_each(drop);
            let response = response.lock().clone();
            let _ = stream.write_all(response.as_bytes());
        }
    });
    address
}

#[test]
fn a_bad_download_leaves_the_last_good_copy() {
    let site = Site::default();
    let names =
        |count| (0..count).map(|number| format!("n{number}.any.z.test\n")).collect::<String>();
    let with_length = |length: usize, body: &str| {
        format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}")
    };
    let whole = |body: &str| with_length(body.len(), body);
    let redirect =
        |to: &str| format!("HTTP/1.1 302 Found\r\nLocation: {to}\r\nContent-Length: 0\r\n\r\n");
    let response = Arc::new(Mutex::new(whole(&names(50_000))));
    let host = raw_server(response.clone());
    let [_target, _proxy, stub] =
        chain(&site, &format!("block-lists = 'http://{host}/list'\nlist-refresh = '1s'"));
    let is_blocked = |name| ask(stub.address, name).starts_with("NoError 0.0.0.0 blocked");
    eventually("the list", || is_blocked("n49999.any.z.test"));

    for (bad, warning) in [
        (whole(""), "holds no rules"),
        (whole("\n<!DOCTYPE html>\n<p>\nerror.test\n"), "an HTML page"),
        (whole(&(names(40_000) + "com")), "cut off in the middle of a line"),
        (with_length(900_000, &names(30_000)), "cut short"),
        (whole(&names(100)), "100 rules, down from 50000"),
        (with_length((128 << 20) + 1, ""), "over 128 MiB"),
        (redirect("/list"), "redirects more than 5 times"),
        (redirect(&format!("http://{}/", free_address())), "something other than an https:// URL"),
    ] {
        *response.lock() = bad;
        eventually(warning, || stub.log().contains(warning));
        assert!(is_blocked("n49999.any.z.test") && !is_blocked("shop.com"), "{warning}");
    }
    assert_has!(stub.log(), "WARN keeping the last good copy");

    *response.lock() = whole(&(names(30_000) + "new.any.z.test\n"));
    eventually("a good list", || is_blocked("new.any.z.test"));
    assert!(!is_blocked("n49999.any.z.test"));
    assert_eq!(json(&site, "status")["lists"][0]["error"], serde_json::Value::Null);
}
