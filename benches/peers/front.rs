//! A site behind the proxy, beside the same site bare.

use oblique_testkit::{Process, Site, free_address};

use crate::{AS_SHIPPED, Scorecard, after, median, on_other_core, pin};

pub(crate) fn run(_: &mut Scorecard) {
    let (site, upstream) = (Site::default(), free_address());
    site.write("page", "x".repeat(1000));
    site.write("file", "x".repeat(1_000_000));
    let config = format!(
        "global\n nbthread 1\n maxconn 200\n tune.bufsize 1100000\ndefaults\n mode http\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n\
         listen site\n bind {upstream}\n http-request return content-type text/plain file file if {{ path /file }}\n http-request return content-type text/plain file page\n"
    );
    site.write("haproxy.cfg", config);
    let _upstream = Process::listening(
        &mut site.command("taskset -c 1 haproxy -db -f haproxy.cfg"),
        &site.path("haproxy.log"),
        upstream,
    );
    let proxy = site.proxy(
        &[],
        &format!("{AS_SHIPPED}\nsite = [{{names = 'localhost', upstream = 'http://{upstream}'}}]"),
    );
    pin(&site, &proxy);
    for (path, size, clients) in [("/page", "1 kB", 1), ("/page", "1 kB", 32), ("/file", "1 MB", 4)]
    {
        let rate = |url: &str| {
            after(
                &on_other_core(&site, &format!("h2load --h1 -D 2 -c {clients} {url}")).0,
                "status codes:",
            ) / 2.0
        };
        let rounds = [(); 3].map(|()| {
            let (bare, before) = (rate(&format!("http://{upstream}{path}")), proxy.cpu());
            let fronted = rate(&proxy.url(path));
            [bare, fronted, (proxy.cpu() - before) * 1e6 / 2.0 / fronted]
        });
        let [bare, fronted, cpu] =
            [0, 1, 2].map(|index| median(rounds.map(|round| round[index]).into()));
        println!(
            "        {size}, {clients} in flight: {bare:.0} a second bare, {fronted:.0} fronted ({:.2}), at {cpu:.0} µs of the proxy's CPU",
            fronted / bare
        );
    }
}
