//! Behind HAProxy, dnsdist and nginx, and under systemd's conventions.

use std::os::unix::net::UnixDatagram;

use oblique_testkit::browsers::Page;
use oblique_testkit::{
    Process, Site, assert_has, dns, free_address, output, peers, program, stdout,
};

#[test]
fn the_clients_address_is_right_behind_haproxy() {
    peers::require_isolation();
    let (site, page) = (Site::default(), Page::default());
    let [plain, cleartext, to_proxy, to_plain, to_cleartext] = [(); 5].map(|()| free_address());
    let proxy = site.proxy(&[], &format!("https.proxy-protocol = '127.0.0.1'\nsite = [{{names = 'localhost', upstream = 'http://{}', forward-address = true}}]", page.address));
    let _target = site.target(&format!("dns.listen = '{plain}'\ndns.proxy-protocol = '127.0.0.1'\nallow-clients = '127.0.0.7'\nhttp.listen = '{cleartext}'"));
    site.write("both.pem", site.read("server.pem") + &site.read("server.key"));
    let config = format!(
        "defaults\n timeout connect 5s\n timeout client 9s\n timeout server 9s\n\
         listen a\n bind {to_proxy}\n server s {} send-proxy-v2\nlisten b\n bind {to_plain}\n server s {plain} send-proxy-v2\n\
         listen c\n mode http\n bind {to_cleartext} ssl crt both.pem alpn h2\n server s {cleartext} proto h2\n",
        proxy.address
    );
    site.write("haproxy.cfg", config);
    let _haproxy = Process::listening(
        &mut site.command("haproxy -db -f haproxy.cfg"),
        &site.path("haproxy.log"),
        to_cleartext,
    );

    let curl = |source: &str, port| {
        output(&mut site.command(&format!(
            "curl -sS -4 --noproxy * --cacert ca.pem --interface {source} https://localhost:{port}/"
        )))
        .1
    };
    assert_eq!(
        [
            curl("127.0.0.7", to_proxy.port()),
            curl("127.0.0.8", proxy.address.port()),
            curl("127.0.0.1", proxy.address.port())
        ],
        ["hello", "hello", ""]
    );
    assert_has!(page.heads(), "x-forwarded-for: 127.0.0.7", "x-forwarded-for: 127.0.0.8");
    for (source, status) in [("127.0.0.7", "NOERROR"), ("127.0.0.8", "REFUSED")] {
        assert_has!(
            stdout(&mut site.command(&format!(
                "dig -b {source} @127.0.0.1 -p {} +tcp www.z.test",
                to_plain.port()
            ))),
            status
        );
    }
    assert_has!(
        stdout(&mut site.command(&format!(
            "oblique query www.z.test --ca ca.pem --target https://{to_cleartext}"
        ))),
        "192.0.2.1"
    );
}

#[test]
fn the_clients_address_is_right_behind_dnsdist_and_nginx_over_udp_and_tcp() {
    peers::require_isolation();
    let site = Site::default();
    let [plain, dnsdist, nginx] = [(); 3].map(|()| free_address());
    let target = site.target(&format!(
        "dns.listen = '{plain}'\ndns.proxy-protocol = '127.0.0.1'\nallow-clients = '127.0.0.7'"
    ));
    site.write(
        "dnsdist.conf",
        format!(
            "setSecurityPollSuffix('')\nsetLocal('{dnsdist}')\n\
             newServer({{address='{plain}', useProxyProtocol=true}}):setUp()\n"
        ),
    );
    site.write(
        "nginx.conf",
        format!(
            "load_module /usr/lib/nginx/modules/ngx_stream_module.so;\n\
             daemon off; master_process off; pid nginx.pid; events {{}}\n\
             stream {{ server {{ listen {nginx}; listen {nginx} udp; proxy_protocol on;\n\
             proxy_pass {plain}; }} }}\n"
        ),
    );
    for (line, address) in [
        ("dnsdist --supervised --disable-syslog -C dnsdist.conf", dnsdist),
        ("nginx -p . -e stderr -c nginx.conf", nginx),
    ] {
        let _balancer = Process::listening(&mut site.command(line), &site.path("log"), address);
        for transport in ["+notcp", "+tcp"] {
            for (source, status) in [("127.0.0.7", "NOERROR"), ("127.0.0.8", "REFUSED")] {
                let dig = format!("dig -b {source} @127.0.0.1 -p {} {transport}", address.port());
                assert_has!(stdout(site.command(&dig).arg("www.z.test")), status);
            }
        }
    }

    // Only a balancer is believed, and its datagrams without a header are its own.
    assert!(target.reload("allow-clients = ['127.0.0.1', '127.0.0.7']"));
    assert_eq!(dns::ask(plain, "www.z.test"), "NoError 192.0.2.1");
    let query = dns::query("www.z.test", "A").to_vec().unwrap();
    let claim = [&b"PROXY TCP4 127.0.0.7 127.0.0.1 99 53\r\n"[..], &query].concat();
    assert_eq!(dns::send_bytes(plain, &claim)[..2], query[..2]);
    assert!(target.reload("dns.proxy-protocol = '127.0.0.2'"));
    assert_eq!(dns::send_bytes(plain, &claim)[..2], *b"PR");
}

#[test]
fn sockets_are_taken_from_systemd_which_is_told_when_we_are_ready() {
    let (site, address) = (Site::default(), free_address());
    let manager = UnixDatagram::bind(site.path("notify")).unwrap();
    manager.set_read_timeout(Some(std::time::Duration::from_secs(20))).unwrap();
    let mut command = site.command(&format!(
        "systemd-socket-activate -l {address} -E NOTIFY_SOCKET={}",
        site.path("notify").display()
    ));
    command.arg(program("oblique-target").get_program()).args(
        format!(
            "--dot {address} --certificate server.pem --key server.key --zone z.zone --state-dir s"
        )
        .split(' '),
    );
    let target = Process::listening(&mut command, &site.path("target.log"), address);
    assert_eq!(
        oblique_testkit::dns::dot(address, &site.pki.client("dot")).ask("www.z.test"),
        "NoError 192.0.2.1"
    );
    let mut notice = [0; 99];
    let length = manager.recv(&mut notice).unwrap();
    assert_has!(
        String::from_utf8_lossy(&notice[..length]),
        "READY=1",
        format!("MAINPID={}", target.pid())
    );
}
