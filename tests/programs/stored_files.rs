//! The state folder: files of another version, what a crash leaves, and copies of lists.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;

use oblique_testkit::dns::ask;
use oblique_testkit::{Daemon, Site, assert_has, eventually, output, web};
use parking_lot::Mutex;

use crate::operating::restart;
use crate::stub_home::chain;

const LATER: &str = r#"{"version": 2, "entries": []}"#;

/// Returns the files in the state folder whose names start and end so, as paths from the site.
fn stored(site: &Site, start: &str, end: &str) -> Vec<String> {
    let entries = site.path("s").read_dir().into_iter().flatten();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let wanted = names.filter(|name| name.starts_with(start) && name.ends_with(end));
    wanted.map(|name| format!("s/{name}")).collect()
}

/// A host whose list blocks one name, which is also its ETag. It waits while `name` is locked.
fn list_host(site: &Site, name: &Arc<Mutex<&'static str>>) -> (web::Fake, String) {
    let name = name.clone();
    let host = web::Fake::new(&site.pki, move |request| {
        let name = *name.lock();
        let is_known = request.headers().get("if-none-match").is_some_and(|tag| tag == name);
        let (status, list) =
            if is_known { (304, String::new()) } else { (200, format!("{name}\n")) };
        let mut reply = web::reply(status, "text/plain", list);
        reply.headers_mut().insert("etag", name.parse().unwrap());
        reply
    });
    let settings = format!("block-lists = 'https://{}/list'\nlist-refresh = '1s'", host.address);
    (host, settings)
}

fn wait_until_blocked(site: &Site, stub: &Daemon, name: &str) {
    eventually(name, || ask(stub.address, name).starts_with("NoError 0.0.0.0 blocked"));
    eventually("its record", || {
        stored(site, "names-", ".json").iter().any(|record| site.read(record).contains(name))
    });
}

#[test]
fn a_block_lists_record_from_a_later_release_is_left_alone() {
    let site = Site::default();
    let (_host, settings) = list_host(&site, &Arc::new("ads.any.z.test".into()));
    let [_target, _proxy, mut stub] = chain(&site, &settings);
    wait_until_blocked(&site, &stub, "ads.any.z.test");
    stub.kill();
    let record = stored(&site, "names-", ".json").remove(0);
    site.write(&record, LATER);
    stub.start_again();
    eventually("the error", || stub.log().contains(".json: its format is version 2"));
    assert_has!(ask(stub.address, "ads.any.z.test"), "NoError 0.0.0.0 blocked");

    assert!(stub.reload("block-lists = []"));
    stub.kill();
    stub.start_again();
    assert_eq!(site.read(&record), LATER);
}

#[test]
fn a_stub_does_not_start_without_the_files_that_guard_against_a_downgrade() {
    let site = Site::default();
    let config = format!(
        "state-dir = '.'\nproxy = [{{url = 'https://192.0.2.1'}}]\ntarget = [{{url = 'https://t.test'}}]\n\
         list = [{{url = 'https://l.test/a', minisign-key = '{}'}}]",
        format_args!("RWQ{}", "A".repeat(53))
    );
    site.write("c.toml", config);
    for file in ["list-l-test-a.json", "signed-targets.json"] {
        for (contents, cause) in [(LATER, "its format is version 2"), ("", "damaged")] {
            site.write(file, contents);
            let (status, _, error) =
                output(&mut site.command("oblique-client --config c.toml --check"));
            assert_eq!(status, 1, "{error}");
            assert_has!(error, format!("{file}: {cause}"));
            assert_eq!(site.read(file), contents);
        }
        site.write("c.toml", site.read("c.toml").replace("list =", "#"));
    }
}

#[test]
fn what_a_killed_writer_leaves_is_gone_by_the_next_start() {
    let site = Site::default();
    let mut target = site.target("state-dir = 's'");
    target.kill();
    // A limit of no bytes on the size of files kills it as it writes its new key.
    std::fs::remove_file(site.path("s/odoh-keys.json")).unwrap();
    let mut limited = site.command("prlimit --fsize=0 --core=0");
    limited.arg(site.command("oblique-target").get_program()).arg("--config").arg(&target.config);
    output(&mut limited);
    site.write("s/.tmpAb12Cd", "a seed that release 2a40050 was writing");
    assert_eq!(stored(&site, ".", "").len(), 2);

    target.start_again();
    assert_eq!(stored(&site, ".", ""), [""; 0]);
}

#[test]
fn a_start_removes_unfinished_downloads_and_unused_lists_but_not_a_live_download() {
    let site = Site::default();
    let name = Arc::new("ads.any.z.test".into());
    let (_host, settings) = list_host(&site, &name);
    let [_target, _proxy, mut stub] = chain(&site, &settings);
    wait_until_blocked(&site, &stub, "ads.any.z.test");
    let stall = name.lock();
    let drafts = || stored(&site, ".oblique-draft-", "");
    eventually("a download", || !drafts().is_empty());
    let neighbour = site.target("state-dir = 's'");
    assert!(!neighbour.log().contains("removed a file"));
    eventually("the download to go on", || drafts().len() == 1);

    stub.kill();
    drop(stall);
    site.write("s/names-mine.txt", "the user's own");
    let config = std::fs::read_to_string(&stub.config).unwrap();
    std::fs::write(&stub.config, config.replace("block-lists", "#")).unwrap();
    stub.start_again();
    let left = [drafts(), stored(&site, "copies-", ""), stored(&site, "names-", "")].concat();
    assert_eq!(left, ["s/names-mine.txt"]);
}

#[test]
fn stubs_that_share_a_state_folder_keep_each_others_lists() {
    let site = Site::default();
    let (host, settings) = list_host(&site, &Arc::new("ads.any.z.test".into()));
    let [target, proxy, mut first] = chain(&site, &settings);
    wait_until_blocked(&site, &first, "ads.any.z.test");
    first.kill();
    drop(host);
    let stub = |settings: &str| {
        site.stub(&[proxy.address], &[target.address], &format!("state-dir = 's'\n{settings}"))
    };
    let _without_the_list = stub("");
    assert!(stub(&settings).reload("block-lists = []"));
    eventually("the list to be given up", || stored(&site, "copies-", "").len() == 1);

    first.start_again();
    assert_has!(ask(first.address, "ads.any.z.test"), "NoError 0.0.0.0 blocked");
    assert!(first.reload("block-lists = []"));
    eventually("its last user to remove it", || stored(&site, "names-", "").is_empty());
}

#[test]
fn a_successor_sweeps_once_its_predecessor_has_gone() {
    let site = Site::default();
    let mut target = site.target("state-dir = 's'\nservice.drain-timeout = '1m'");
    let draft = site.write("s/.tmpAb12Cd", "release 2a40050 does not lock what it is writing");
    // Half a request keeps the predecessor draining.
    let mut slow = TcpStream::connect(target.address).unwrap();
    slow.write_all(&[22]).unwrap();
    let log = target.config.with_extension("log");
    let is_draining = || std::fs::read_to_string(&log).unwrap().contains("draining");
    let _successor = std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the successor", is_draining);
            assert!(draft.exists());
            drop(slow);
        });
        restart(&mut target)
    });
    eventually("the sweep", || !draft.exists());
}

#[test]
fn an_etag_is_sent_only_for_the_contents_that_are_in_force() {
    let site = Site::default();
    let name = Arc::new("old.any.z.test".into());
    let (host, settings) = list_host(&site, &name);
    let [target, proxy, mut stub] = chain(&site, &settings);
    wait_until_blocked(&site, &stub, "old.any.z.test");
    let [copy, record] = [".txt", ".json"].map(|end| stored(&site, "names-", end).remove(0));
    stub.kill();
    site.write(&copy, "");
    stub.start_again();
    wait_until_blocked(&site, &stub, "old.any.z.test");

    // The files of a download that ends during a reload come after the new config has read them.
    stub.signal("STOP");
    *name.lock() = "new.any.z.test";
    let other =
        site.stub(&[proxy.address], &[target.address], &format!("state-dir = 's'\n{settings}"));
    wait_until_blocked(&site, &other, "new.any.z.test");
    drop(other);
    stub.signal("CONT");
    wait_until_blocked(&site, &stub, "new.any.z.test");
    assert_has!(site.read(&record), "new.any.z.test");
    let is_conditional =
        |request: &web::Request<_>| request.headers().contains_key("if-none-match");
    eventually("an ETag", || host.seen("GET").last().is_some_and(is_conditional));
}
