//! What a blocked name gets, what stays at home, and a household's own rules.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use oblique_testkit::dns::{self, Fake, Message, ask, query, summary};
use oblique_testkit::{Process, Site, assert_has, eventually, web};

use crate::oblivious_path::ANY;
use crate::stub_home::{chain, ctl};

/// Whether the device at `127.0.0.HOST` finds `LABEL.any.z.test` blocked.
fn is_blocked_on(host: u8, stub: SocketAddr, label: &str) -> bool {
    let socket = UdpSocket::bind(SocketAddr::from(([127, 0, 0, host], 0))).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    socket.send_to(&query(&format!("{label}.any.z.test"), "A").to_vec().unwrap(), stub).unwrap();
    let mut reply = [0; 1232];
    let length = socket.recv(&mut reply).unwrap();
    let reply = summary(&Message::from_vec(&reply[..length]).unwrap());
    assert!(reply == ANY || reply.contains("blocked by"), "{reply}");
    reply != ANY
}

#[test]
fn a_blocked_name_gets_an_address_that_leads_nowhere_unless_the_user_wants_nxdomain() {
    let site = Site::default();
    site.write("ads", "ads.example");
    let [_target, _proxy, stub] = chain(&site, "block-lists = 'ads'");
    for (qtype, expected) in
        [("A", "NoError 0.0.0.0"), ("AAAA", "NoError ::"), ("HTTPS", "NoError")]
    {
        let mut asked = query("ads.example", qtype);
        asked.metadata.authentic_data = true;
        let reply = dns::send(stub.address, &asked);
        assert_eq!(summary(&reply), format!("{expected} blocked by ads"));
        assert!(!reply.metadata.authentic_data);
        assert!(reply.answers.iter().chain(&reply.authorities).map(|record| record.ttl).eq([10]));
    }
    assert_eq!(ask(stub.address, "use-application-dns.net"), "NXDomain");
    assert!(stub.reload("blocked-answer = 'nxdomain'"));
    assert_eq!(ask(stub.address, "ads.example"), "NXDomain blocked by ads");
}

#[test]
fn a_search_domain_gives_no_blocked_name_away_and_its_real_names_resolve() {
    let (site, world) = (Site::default(), Fake::resolver());
    site.write("ads", "ads.example\n||ru^");
    let [_target, _proxy, mut stub] =
        site.chain([&format!("resolver.forward = '{}'", world.address), "", "block-lists = 'ads'"]);
    stub.kill();
    let mut command = site.command("oblique-client --config");
    command.arg(&stub.config).env("LOCALDOMAIN", "hotel.example example.edu");
    stub.process = Process::listening(&mut command, &site.path("search.log"), stub.metrics);

    for name in ["ads.example.example.edu", "x.ads.example.hotel.example"] {
        assert_eq!(ask(stub.address, name), "NoError 0.0.0.0 blocked by ads");
    }
    for name in ["clinic.example.org.fritz.box", "ipad.speedport.ip", "tv.attlocal.net"] {
        assert_eq!(ask(stub.address, name), "NXDomain");
    }
    let real = ["www.example.edu.", "www.cs.example.edu.", "www.ru.example.edu."];
    for name in real {
        assert_eq!(ask(stub.address, name), "NoError 192.0.2.7");
    }
    assert_eq!(world.seen().iter().map(dns::Seen::name).collect::<Vec<_>>(), real);
}

#[test]
fn a_groups_lists_come_first_and_yield_only_to_what_names_the_group() {
    let site = Site::default();
    let home = site.write("home", "ads.any.z.test\n@@||video.any.z.test^");
    let kids = site.write("kids", "video.any.z.test\nchat.any.z.test\nschool.any.z.test");
    site.write("mine", "chat.any.z.test");
    site.write("fine", "school.any.z.test");
    let [_target, _proxy, stub] = chain(
        &site,
        &format!(
            "block-lists = ['file://{}', 'mine']\nallow-lists = 'fine'\n\
             group = [{{name = 'kids', clients = '127.0.0.8/30', block-lists = 'file://{}'}}]",
            home.display(),
            kids.display()
        ),
    );
    let blocked_on = |host| {
        let labels = ["ads", "video", "chat", "school"].into_iter();
        labels
            .filter(|label| is_blocked_on(host, stub.address, label))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let all = || [1, 2, 9, 10].map(blocked_on);
    assert_eq!(all(), ["ads chat", "ads chat", "ads video chat", "ads video chat"]);

    ctl(&site, "pause 5m");
    assert_eq!(all(), ["", "", "video chat", "video chat"]);
    ctl(&site, "pause 0s");
    assert_eq!(
        ctl(&site, "pause 5m --client 127.0.0.2"),
        "blocking is paused for 5m on 127.0.0.2\n"
    );
    ctl(&site, "allow video.any.z.test");
    ctl(&site, "allow video.any.z.test --group kids --client 127.0.0.9");
    assert_eq!(all(), ["ads chat", "", "ads chat", "ads video chat"]);
    ctl(&site, "pause 5m --group kids");
    assert_eq!(all(), ["ads chat", "", "", ""]);
    assert!(!stub.log().contains("127.0.0.2"));

    let mut mistyped = site.command("oblique-client ctl --socket s pause --group kid");
    assert_has!(oblique_testkit::output(&mut mistyped).2, "there is no group \"kid\"");
}

#[test]
fn what_the_user_blocks_allows_and_adds_lasts_through_a_crash_and_can_be_undone() {
    let site = Site::default();
    site.write("ads", "ads.any.z.test");
    let host = web::Fake::new(&site.pki, |_| web::reply(200, "text/plain", "listed.any.z.test\n"));
    let url = host.url("/list?token=secret");
    let [_target, _proxy, mut stub] = chain(&site, "block-lists = 'ads'");
    let (config, address) = (std::fs::read(&stub.config).unwrap(), stub.address);
    let blocked = || ["ads", "x.ads", "tv", "listed"].map(|label| is_blocked_on(1, address, label));

    for command in
        ["allow ads.any.z.test --always", "block x.ads.any.z.test", "block tv.any.z.test"]
    {
        ctl(&site, command);
    }
    ctl(&site, &format!("subscribe {url}"));
    eventually("the list", || blocked() == [false, true, true, true]);
    assert_has!(
        ctl(&site, "why www.tv.any.z.test"),
        "is blocked, because you have blocked tv.any.z.test"
    );
    assert_has!(ctl(&site, "why ads.any.z.test"), "you always allow it");
    assert!(ctl(&site, "status").contains("/list: 1 rule") && !stub.log().contains("secret"));
    assert_eq!(std::fs::read(&stub.config).unwrap(), config);

    drop(host);
    stub.kill();
    stub.start_again();
    assert!(stub.reload(""));
    assert_eq!(blocked(), [false, true, true, true]);
    ctl(&site, "allow tv.any.z.test --for 5m");
    assert_eq!(blocked(), [false, true, false, true]);

    for command in [
        "allow tv.any.z.test --for 0s",
        "block tv.any.z.test --undo",
        "allow ads.any.z.test --for 0s",
    ] {
        ctl(&site, command);
    }
    ctl(&site, &format!("subscribe {url} --undo"));
    assert_eq!(blocked(), [true, true, false, false]);
    let files = site.path("s").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(files.filter(|file| file.to_string_lossy().starts_with("added-")).count(), 0);
}

#[test]
fn commands_add_at_most_16_lists_and_no_file() {
    let site = Site::default();
    let [_target, _proxy, _stub] = chain(&site, "");
    let add = |url: &str| {
        oblique_testkit::output(
            &mut site.command(&format!("oblique-client ctl --socket s subscribe {url}")),
        )
        .2
    };
    assert_has!(add("file:///etc/hosts"), "must start with https://");
    let closed = oblique_testkit::free_address();
    let errors: Vec<_> = (0..17).map(|number| add(&format!("https://{closed}/{number}"))).collect();
    assert_eq!(errors[..16].concat(), "");
    assert_has!(errors[16], "16 lists have been added already");
}
