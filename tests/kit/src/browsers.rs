//! Headless browsers that trust one authority, and a page for them to load.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Process, Site, free_address, peers, stdout};

/// Starts Chromium on `url`. With `doh`, it asks that server and no other.
pub fn chromium(
    site: &Site,
    authorities: &[&str],
    doh: Option<&str>,
    flags: &str,
    url: &str,
) -> Process {
    let home = profile(site, ".pki/nssdb", authorities);
    let state =
        doh.map(|url| serde_json::json!({"dns_over_https": {"mode": "secure", "templates": url}}));
    site.write(&format!("{home}/Local State"), state.unwrap_or_default().to_string());
    let sandbox = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
    let line = format!(
        "chromium --headless {sandbox} --disable-gpu --no-first-run --no-proxy-server --disable-background-networking \
         --disable-component-update --disable-sync --user-data-dir={home} {flags} --dump-dom {url}"
    );
    Process::start(
        site.command(&line).env("HOME", site.path(&home)),
        &site.path(&format!("{home}.log")),
    )
}

/// Starts Firefox on `url`, asking `doh` and no other server.
pub fn firefox(site: &Site, authorities: &[&str], doh: &str, url: &str) -> Process {
    let home = profile(site, "", authorities);
    let preferences = [
        ("network.trr.mode", "3"),
        ("network.trr.uri", &format!("{doh:?}")),
        ("network.trr.allow-rfc1918", "true"),
        ("network.trr.confirmationNS", "\"skip\""),
        ("network.manage-offline-status", "false"),
        ("network.proxy.type", "0"),
    ];
    site.write(
        &format!("{home}/user.js"),
        preferences.map(|(name, value)| format!("user_pref({name:?}, {value});\n")).concat(),
    );
    let line = format!("firefox-esr --headless --no-remote --profile {home} {url}");
    Process::start(
        site.command(&line).env("HOME", site.path(&home)),
        &site.path(&format!("{home}.log")),
    )
}

/// A new home folder, with a certificate database at `database` in it.
fn profile(site: &Site, database: &str, authorities: &[&str]) -> String {
    peers::require_isolation();
    let home = format!("browser-{}", free_address().port());
    std::fs::create_dir_all(site.path(&format!("{home}/{database}"))).unwrap();
    stdout(&mut site.command(&format!("certutil -d sql:{home}/{database} -N --empty-password")));
    for file in authorities {
        stdout(
            &mut site.command(&format!(
                "certutil -d sql:{home}/{database} -A -t C,, -n {file} -i {file}"
            )),
        );
    }
    home
}

/// A cleartext web server that keeps the head of each request.
pub struct Page {
    pub address: SocketAddr,
    heads: Arc<Mutex<String>>,
}

impl Default for Page {
    fn default() -> Self {
        let page = Self { address: free_address(), heads: Arc::default() };
        let (listener, heads) = (TcpListener::bind(page.address).unwrap(), page.heads.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let heads = heads.clone();
                std::thread::spawn(move || {
                    let head: Vec<_> = BufReader::new(&stream)
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty())
                        .collect();
                    *heads.lock() += &(head.join("\n").to_lowercase() + "\n");
                    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 5\r\nConnection: close\r\n\r\nhello")
                });
            }
        });
        page
    }
}

impl Page {
    /// In lower case.
    pub fn heads(&self) -> String {
        self.heads.lock().clone()
    }
}
