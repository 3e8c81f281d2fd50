//! The ACME client among a CA's limits, advice and errors.

mod mock_ca;

use oblique_testkit::{Daemon, Process, Site, assert_has, eventually, free_address, output, web};

use mock_ca::{MockCa, problem};

fn serves(site: &Site, target: &Daemon) -> bool {
    let line = format!("oblique query www.z.test --ca issuer/ca.pem --server {}", target.url(""));
    output(&mut site.command(&line)).0 == 0
}

#[track_caller]
fn wait_for_status(target: &Daemon, text: &str) {
    eventually(text, || target.try_ctl("status").1.contains(text));
}

fn restart(target: &mut Daemon) {
    target.kill();
    target.start_again();
}

#[test]
fn a_certificate_that_is_due_at_once_is_not_ordered_again() {
    let site = Site::default();
    let ca = MockCa::new(&site);
    ca.state().days_backdated = 80;
    let mut target = site.target(&ca.settings());
    let reminders = |target: &Daemon| target.log().matches("check the clock").count();
    eventually("a reminder", || reminders(&target) == 1);
    restart(&mut target);
    eventually("another", || reminders(&target) == 2);
    assert!(serves(&site, &target));
    assert_eq!(ca.state().orders.len(), 1);
}

#[test]
fn a_certificate_that_cannot_be_saved_is_served_and_saved_later() {
    let site = Site::default();
    let ca = MockCa::new(&site);
    let authority = ca.url("").replace("https://localhost:", "localhost-");
    let file = site.path(&format!("state/acme-{authority}-localhost.pem"));
    // A folder in the file's place stops even root.
    std::fs::create_dir_all(&file).unwrap();
    let target = site.target(&format!("state-dir = 'state'\n{}", ca.settings()));
    eventually("service", || serves(&site, &target));
    wait_for_status(&target, "a restart would lose what cannot be saved");
    assert_eq!(target.metric("oblique_acme_failures_total storage"), 1.0);

    std::fs::remove_dir(&file).unwrap();
    eventually("the file", || file.is_file());
    assert_has!(std::fs::read_to_string(file).unwrap(), "PRIVATE KEY", ca.state().issued[0]);
    assert_eq!(ca.state().orders.len(), 1);
}

#[test]
fn retry_after_is_honoured_across_a_restart() {
    let site = Site::default();
    let ca = MockCa::new(&site);
    let mut refusal = problem(429, "rateLimited", "too many certificates");
    refusal.headers_mut().insert("retry-after", "7200".parse().unwrap());
    ca.state().refusal = Some(refusal);
    let mut target = site.target(&ca.settings());
    wait_for_status(&target, "the CA's rate limit is reached: too many certificates");
    assert_eq!(target.metric("oblique_acme_failures_total rate_limited"), 1.0);
    assert_has!(web::fetch(target.metrics, "/readyz"), "503", "there is no certificate yet");

    restart(&mut target);
    wait_for_status(&target, "the next order waits 1h 59m");
    assert_has!(target.try_ctl("status").1, "because the CA has asked for that");
    assert_eq!(target.metric("oblique_acme_failures_total"), 0.0);
    assert_eq!(ca.state().orders.len(), 1);
}

#[test]
fn a_fleet_shares_one_budget_and_keeps_the_only_key_that_has_a_certificate() {
    let site = Site::default();
    site.found_fleet_with("generate tls --kind ecdsa");
    site.keys("remove us");
    let ca = MockCa::new(&site);
    let mut holders = ["de", "at"].map(|machine| site.fleet_target(machine, &ca.settings()));
    eventually("service", || holders.iter().all(|holder| serves(&site, holder)));
    for certificates in 2..=5 {
        site.keys("rotate tls");
        site.keys("status --wait 30s");
        assert_eq!(ca.state().issued.len(), certificates);
    }

    // One machine loses its own record of the orders, and the store loses the fleet's.
    for holder in &mut holders {
        holder.kill();
    }
    std::fs::remove_dir_all(site.path("state-at")).unwrap();
    std::fs::remove_file(site.path("store/acme.tls.json")).unwrap();
    holders[0].start_again();
    eventually("the fleet's record", || site.path("store/acme.tls.json").exists());
    holders[1].start_again();

    site.keys("rotate tls");
    for holder in &holders {
        wait_for_status(holder, "the budget of orders for these names is used up");
        assert!(serves(&site, holder));
    }
    assert_eq!(ca.state().issued.len(), 5);
    let (status, _, error) = output(&mut site.command("oblique keys prune tls"));
    assert_eq!(status, 1);
    assert_has!(error, "de serves a certificate for version");
}

#[test]
fn a_fleets_pause_after_a_failure_grows() {
    let site = Site::default();
    site.found_fleet_with("generate tls --kind ecdsa");
    let ca = MockCa::new(&site);
    ca.state().refusal = Some(problem(400, "rejectedIdentifier", "not that name"));
    let holders = ["de", "at"].map(|machine| site.fleet_target(machine, &ca.settings()));
    let logs = || holders[0].log() + &holders[1].log();
    eventually("a second failure", || logs().matches("cannot get a certificate").count() == 2);

    let logs = logs();
    let pauses = logs.split("retry_in=").skip(1).map(|rest| rest.lines().next().unwrap());
    let longest = pauses.map(|seconds| seconds.parse::<u64>().unwrap()).max().unwrap();
    assert!((55..=60).contains(&longest), "{logs}");
    assert_eq!(ca.state().orders.len(), 2);
}

#[test]
fn the_cas_advice_brings_a_renewal_forward() {
    let site = Site::default();
    let ca = MockCa::new(&site);
    // The CA changes its mind about the first certificate, as it does before it revokes one.
    ca.state().advice = vec![70, -2, 60];
    let target = site.target(&ca.settings());
    eventually("advice on the second certificate", || ca.state().advised.len() == 3);

    let state = ca.state();
    // The serial is 0x80, which has a zero before it in DER.
    assert!(state.advised[0].ends_with(".AIA"), "{:?}", state.advised);
    assert_eq!(state.advised[1], state.advised[0]);
    assert_ne!(state.advised[2], state.advised[0]);
    assert_eq!(state.orders.len(), 2);
    assert_eq!(state.orders[1]["replaces"], state.advised[0]);
    assert_eq!(target.status()["acme"]["orders_left"], 3);
}

#[test]
fn advice_alone_never_uses_the_budget_up_and_a_refused_replacement_is_ordered_plainly() {
    let site = Site::default();
    let ca = MockCa::new(&site);
    ca.state().advice = vec![-2];
    ca.state().refuses_replacements = true;
    let target = site.target(&ca.settings());
    wait_for_status(&target, "the budget of orders for these names is used up");
    eventually("the third certificate", || ca.state().advised.len() >= 3);
    assert_eq!(target.status()["acme"]["orders_left"], 2);
    let state = ca.state();
    assert_eq!((state.issued.len(), state.orders.len()), (3, 5));
}

/// Starts a proxy that has only flags, and returns it.
fn proxy_with_flags(site: &Site, state: &str, flags: &str) -> Process {
    let address = free_address();
    let line =
        format!("oblique-proxy --listen {address} --state-dir {state} --domain localhost {flags}");
    Process::listening(&mut site.command(&line), &site.path(&format!("{state}.log")), address)
}

#[test]
fn a_profile_is_ordered_by_name() {
    let site = Site::default();
    let ca = MockCa::new(&site);
    let directory = ca.url("/directory");
    let flags = format!("--acme-directory {directory} --acme-ca ca.pem --acme-profile shortlived");
    let proxy = proxy_with_flags(&site, "state", &flags);
    eventually("a certificate", || proxy.log().contains("loaded a new certificate"));
    assert_eq!(ca.state().orders[0]["profile"], "shortlived");
}

#[test]
fn another_directory_or_customer_at_one_host_gets_its_own_account_and_spares_the_first() {
    let site = Site::default();
    let ca = MockCa::new(&site);
    site.write("eab", "c2VjcmV0");
    let files = |ending: &str| {
        let paths = site.path("state").read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.to_string_lossy().ends_with(ending)).collect::<Vec<_>>()
    };
    // Returns how many accounts and certificates the CA has made, once the proxy has one.
    let run = |path: &str, customer: &str| {
        site.write("state.log", "");
        let binding = format!("--acme-eab-key-id {customer} --acme-eab-key eab");
        let flags = format!("--acme-directory {} --acme-ca ca.pem {binding}", ca.url(path));
        let proxy = proxy_with_flags(&site, "state", &flags);
        eventually("a certificate", || proxy.log().contains("loaded a new certificate"));
        let state = ca.state();
        (state.accounts, state.issued.len())
    };
    let lose_certificates = || files(".pem").iter().try_for_each(std::fs::remove_file).unwrap();
    assert_eq!(run("/directory", "one"), (1, 1));

    // The file is made to be as release 0.1.0 wrote it.
    let account = files(".json").into_iter().min_by_key(|path| path.as_os_str().len()).unwrap();
    let mut stored: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&account).unwrap()).unwrap();
    assert_eq!(stored.as_object_mut().unwrap().remove("eab_key_id").unwrap(), "one");
    std::fs::write(account, stored.to_string()).unwrap();
    assert_eq!(run("/directory", "one"), (1, 1));

    assert_eq!(run("/other/directory", "one"), (2, 2));
    lose_certificates();
    assert_eq!(run("/directory", "two"), (3, 3));
    lose_certificates();
    assert_eq!(run("/directory", "one"), (3, 4));
}

#[test]
fn a_long_link_from_the_ca_is_whole_but_its_words_end_at_2000_characters() {
    let site = Site::default();
    let ca = MockCa::new(&site);
    let link = format!("https://ca.test/unpause?jwt={}", "a".repeat(600));
    let detail = format!("{} Please visit: {link} {}", "Paused. ".repeat(30), "z".repeat(2000));
    ca.state().refusal = Some(problem(429, "rateLimited", &detail));
    let target = site.target(&ca.settings());
    wait_for_status(&target, &format!("{}\n", &detail[..2000]));
    assert_has!(target.log(), link);
}

#[test]
fn each_error_names_its_own_cause() {
    let site = Site::default();
    let ca = MockCa::new(&site);
    ca.state().refusal = Some(problem(400, "rejectedIdentifier", "not that name"));
    let trusting = |path: &str| format!("{} --acme-ca ca.pem", ca.url(path));
    let cases = [
        (format!("https://{}/directory", free_address()), "connection refused"),
        (ca.url("/directory"), "its issuer is not trusted; give a private CA's root as --acme-ca"),
        (trusting("/busy"), "the CA is not working: it answers 503"),
        (trusting("/elsewhere"), "/elsewhere is not an ACME directory"),
        (trusting("/directory"), "the CA refused: not that name (rejectedIdentifier)"),
        (trusting("/directory") + " --acme-profile brief", "it offers classic, shortlived"),
    ];
    for (number, (flags, cause)) in cases.iter().enumerate() {
        let proxy =
            proxy_with_flags(&site, &format!("s{number}"), &format!("--acme-directory {flags}"));
        eventually("an error", || proxy.log().contains("cannot get a certificate"));
        assert_has!(proxy.log(), cause);
        assert!(!proxy.log().contains("port 443"), "{}", proxy.log());
    }
}

#[test]
fn a_reply_of_over_1_mib_from_the_ca_is_refused() {
    let site = Site::default();
    let ca = MockCa::new(&site);
    let flags = format!("--acme-directory {} --acme-ca ca.pem", ca.url("/padded"));
    let proxy = proxy_with_flags(&site, "state", &flags);
    eventually("an error", || proxy.log().contains("cannot get a certificate"));
    assert_has!(proxy.log(), "the reply is too large");
}

#[test]
fn a_change_of_settings_ends_the_pause_after_a_failure() {
    let site = Site::default();
    let ca = MockCa::new(&site);
    let flags = format!("--acme-directory {}", ca.url("/directory"));
    let untrusting = proxy_with_flags(&site, "state", &flags);
    eventually("an error", || untrusting.log().contains("cannot get a certificate"));
    drop(untrusting);

    // The ledger is made to say that the pause lasts an hour.
    let files = site.path("state").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let ledger = files.into_iter().find(|path| path.to_string_lossy().ends_with("orders.json"));
    let text = std::fs::read_to_string(ledger.as_ref().unwrap()).unwrap();
    assert_has!(text, "\"seconds\": 15");
    std::fs::write(ledger.unwrap(), text.replace("\"seconds\": 15", "\"seconds\": 3600")).unwrap();

    let trusting = proxy_with_flags(&site, "state", &format!("{flags} --acme-ca ca.pem"));
    eventually("a certificate", || trusting.log().contains("loaded a new certificate"));
}
