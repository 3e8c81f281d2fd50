//! The stub's status page in Chromium, on a phone's screen and by keyboard alone; and a load test's
//! report on the same screen.

use oblique_testkit::dns::ask;
use oblique_testkit::{Process, Site, assert_has, eventually, free_address, peers, stdout};
use serde_json::{Value, json};

const TAB: char = '\u{e004}';
const ENTER: char = '\u{e007}';

/// A Chromium that is driven over WebDriver.
struct Browser<'a> {
    site: &'a Site,
    session: String,
    _driver: Process,
}

impl<'a> Browser<'a> {
    fn start(site: &'a Site) -> Self {
        peers::require_isolation();
        let address = free_address();
        let mut command = site.command(&format!("chromedriver --port={}", address.port()));
        let _driver = Process::listening(
            command.env("HOME", site.folder()),
            &site.path("driver.log"),
            address,
        );
        let mut flags =
            vec!["--headless", "--disable-gpu", "--no-proxy-server", "--disable-component-update"];
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let phone = json!({"deviceMetrics": {"width": 320, "height": 640}});
        let options = json!({"goog:chromeOptions": {"args": flags, "mobileEmulation": phone}});
        let mut browser = Self { site, session: format!("http://{address}/session"), _driver };
        let created = browser.post("", json!({"capabilities": {"alwaysMatch": options}}));
        browser.session += &format!("/{}", created["sessionId"].as_str().unwrap());
        browser
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let mut curl =
            self.site.command(&format!("curl -sS --noproxy * {}{path} --json", self.session));
        serde_json::from_str::<Value>(&stdout(curl.arg(body.to_string()))).unwrap()["value"].take()
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.post("/actions", json!({"actions": [keyboard]}));
    }

    /// Presses Tab until the focus is on the control with that text or label.
    #[track_caller]
    fn tab_to(&self, label: &str) {
        let focused =
            "(document.activeElement.labels?.[0] ?? document.activeElement).innerText.trim()";
        let is_reached = (0..15).any(|_| {
            self.press(&TAB.to_string());
            self.evaluate(focused) == label
        });
        assert!(is_reached, "the keyboard does not reach {label:?}");
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        eventually(text, || {
            self.evaluate("document.body.innerText")
                .as_str()
                .is_some_and(|page| page.contains(text))
        });
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        let _ =
            self.site.command(&format!("curl -s --noproxy * -X DELETE {}", self.session)).output();
    }
}

#[test]
fn the_page_works_by_keyboard_on_a_phone_and_loads_nothing_from_elsewhere() {
    let site = Site::default();
    let page = free_address();
    let rule = format!("ads.any.z.test # <img src=x onerror=alert(1)> {}", "long".repeat(30));
    site.write("ads.txt", &rule);
    site.write("password", "sesame");
    let [_target, mut proxy, stub] = site.chain([
        "",
        "",
        &format!(
            "page.listen = '{page}'\npage.password-file = 'password'\nblock-lists = 'ads.txt'\nbootstrap = '{}'",
            free_address()
        ),
    ]);
    let browser = Browser::start(&site);
    // The browser remembers the password of the first visit.
    for user in ["me:sesame@", ""] {
        browser.post("/url", json!({"url": format!("http://{user}{page}/")}));
    }
    browser.wait_for("DNS works");

    browser.tab_to("Name or web address");
    browser.press(&format!("https://ads.any.z.test/banner{ENTER}"));
    browser.wait_for(&rule);
    assert_eq!(browser.evaluate("document.images.length"), 0);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 320);
    let loaded =
        browser.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)");
    let is_own = |url: &Value| url.as_str().unwrap().starts_with(&format!("http://{page}/"));
    assert!(loaded[0].is_string() && loaded.as_array().unwrap().iter().all(is_own), "{loaded}");

    for (button, shown, answer) in [
        ("Allow it and the names below it for 10 minutes", "Allowed for now", "NoError 192"),
        ("Block again", "Why is this blocked?", "NoError 0.0.0.0"),
        ("Pause blocking for 5 minutes", "Blocking is paused", "NoError 192"),
        ("Resume blocking", "Pause blocking", "NoError 0.0.0.0"),
    ] {
        browser.tab_to(button);
        browser.press(&ENTER.to_string());
        eventually(button, || ask(stub.address, "ads.any.z.test").starts_with(answer));
        browser.wait_for(shown);
    }

    proxy.kill();
    browser.tab_to("Log in to a hotel's network");
    browser.press(&ENTER.to_string());
    browser.wait_for("Logging in to a network");
    browser.tab_to("Encrypt again now");
    browser.press(&ENTER.to_string());
    browser.wait_for("DNS is down");
    assert_has!(stub.log(), "captive portal");

    // The page follows by itself, and keeps what is being typed.
    browser.tab_to("Name or web address");
    browser.press("half");
    proxy.start_again();
    eventually("an answer", || ask(stub.address, "www.z.test").starts_with("NoError"));
    browser.wait_for("DNS works");
    assert_eq!(browser.evaluate("document.activeElement.value"), "half");
    drop(stub);
    browser.wait_for("The stub does not answer");
}

#[test]
fn a_load_tests_report_shows_every_figure_on_a_phone() {
    let site = Site::default();
    let results = oblique_testkit::project().join("tests/release/2a40050/throwaway/loadtest");
    let mut report = site.command("oblique-loadtest report");
    let kinds = ["run", "compare", "capacity", "plan", "profile", "idle-timeout", "hold"];
    stdout(report.args(kinds.map(|kind| results.join(format!("{kind}.json")))));
    let browser = Browser::start(&site);
    browser.post("/url", json!({"url": format!("file://{}", site.path("report.html").display())}));
    let cells = "[...document.querySelectorAll('td, th')]";
    assert!(browser.evaluate(&format!("{cells}.length")).as_u64().unwrap() > 100);
    let hidden = format!("{cells}.filter(cell => cell.getBoundingClientRect().right > 320).length");
    assert_eq!(browser.evaluate(&hidden), 0);
}
