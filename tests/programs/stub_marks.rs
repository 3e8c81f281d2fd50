//! A hostile target picks one stub and tries to mark it with a key, behind a real proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use oblique_testkit::dns::ask;
use oblique_testkit::web::{self, Fake, ODOH, header};
use oblique_testkit::{Daemon, Site, eventually};

use crate::oblivious_path::ANY;
use crate::sealing::{key_list, seal};

const LISTS: [(&str, &str); 2] =
    [("odoh", "/.well-known/odohconfigs"), ("ohttp", "/.well-known/ohttp-gateway")];

fn stub_of(site: &Site, proxy: &Daemon, target: &str, mode: &str) -> Daemon {
    site.stub(&[proxy.address], &[], &format!("target = [{{url = '{target}', mode = '{mode}'}}]"))
}

/// Has the proxy refresh its copy, as anyone can.
fn refresh_copy(site: &Site, proxy: &Daemon, port: u16, path: &str) {
    let mut request =
        web::get(&proxy.url(&format!("/proxy?targethost=localhost:{port}&targetpath={path}")));
    request.headers_mut().insert("cache-control", "no-cache".parse().unwrap());
    assert_eq!(web::send(&site.pki.client("h2"), request).status(), 200);
}

#[test]
fn a_stub_that_was_given_a_key_of_its_own_loses_it_with_the_proxys_copy() {
    for (mode, path) in LISTS {
        // The hostile target stands before two honest ones, and so has two keys.
        let site = Site::default();
        let [common, own] = [site.target(""), site.target("")];
        let (listed, rejects) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        let (tls, keys) = (site.pki.client("h2"), [common.address, own.address]);
        let (lists, is_rejecting) = (listed.clone(), rejects.clone());
        let hostile = Fake::new(&site.pki, move |request| {
            if request.method() == "GET" {
                return web::pass_on(&tls, request, keys[lists.load(SeqCst)]);
            }
            let replies = keys.iter().map(|key| web::pass_on(&tls, request.clone(), *key));
            let opened =
                replies.filter(|_| !is_rejecting.load(SeqCst)).find(|reply| reply.status() == 200);
            is_rejecting.store(false, SeqCst);
            opened.unwrap_or_else(|| web::reply(401, ODOH, ""))
        });
        let proxy = site.proxy(&[hostile.address], "");
        let stub = stub_of(&site, &proxy, &hostile.url(""), mode);
        assert_eq!(ask(stub.address, "a.any.z.test"), ANY);

        listed.store(1, SeqCst);
        rejects.store(true, SeqCst);
        assert_eq!(ask(stub.address, "chosen.any.z.test"), ANY);
        assert_eq!(own.metric("oblique_queries_total"), 1.0, "the mark has taken");

        listed.store(0, SeqCst);
        refresh_copy(&site, &proxy, hostile.address.port(), path);
        assert_eq!(ask(stub.address, "secret.any.z.test"), ANY);
        assert_eq!(own.metric("oblique_queries_total"), 1.0, "{mode}");
        assert_eq!(proxy.metric("requests_total other_key"), 1.0);
        assert!(hostile.seen("POST").iter().all(|post| post.headers().len() == 3));
    }
}

#[test]
fn only_a_query_that_names_its_key_is_checked() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let list = key_list(&site, &target);
    let url = proxy.url(&format!(
        "/proxy?targethost=localhost:{}&targetpath=/dns-query",
        target.address.port()
    ));
    let send = |name: Option<&str>| {
        let query = oblique_testkit::dns::query("www.z.test", "A").to_vec().unwrap();
        let mut request = web::post(&url, ODOH, seal(&list, &query).0);
        if let Some(name) = name {
            request.headers_mut().insert("oblique-key-check", name.parse().unwrap());
        }
        web::send(&site.pki.client("h2"), request)
    };
    assert_eq!([send(None).status(), send(Some("junk")).status()], [200, 400]);
    let refusal = send(Some(&format!("{}=", "A".repeat(43))));
    assert_eq!((refusal.status().as_u16(), refusal.body()), (409, &list));
    assert_eq!(target.metric("oblique_queries_total"), 1.0);
}

#[test]
fn stubs_confirm_the_next_key_beforehand_and_need_no_tunnel_when_it_takes_over() {
    let site = Site::default();
    site.found_fleet();
    let schedule = "--kind odoh --preset eu --rotate-every 14s --overlap 10s";
    site.keys(&format!("generate brief {schedule}"));
    let targets = [
        site.fleet_target("de", "keys.odoh = 'brief'"),
        site.target("odoh.rotate-every = '14s'\nodoh.overlap = '10s'"),
    ];
    oblique_testkit::in_parallel(2, |index| {
        let target = &targets[index];
        let proxy = site.proxy(&[target.address], "");
        let list = || web::send(&site.pki.client("h2"), web::get(&target.url(LISTS[0].1)));
        eventually("notice", || !header(&list(), "oblique-next-key").is_empty());
        let old = list().into_body();
        let stubs = LISTS.map(|(mode, _)| stub_of(&site, &proxy, &target.url(""), mode));
        assert!(stubs.iter().all(|stub| ask(stub.address, "a.any.z.test") == ANY));
        assert_eq!(list().body(), &old, "the key has changed too soon for this test");

        eventually("the rotation", || list().body() != &old);
        for (stub, (_, path)) in stubs.iter().zip(LISTS) {
            refresh_copy(&site, &proxy, target.address.port(), path);
            assert_eq!(ask(stub.address, "b.any.z.test"), ANY);
        }
        assert_eq!(proxy.metric("requests_total tunnel"), 2.0);
    });
}
