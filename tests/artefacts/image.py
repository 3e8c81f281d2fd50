"""The container image, and the files beside it."""

from kit import ADDRESS, DIST, USER, Test, attempt, eventually, image, inside, run


class Image(Test):
    def test_every_artefact_has_a_checksum(self):
        checked = [line.split(":")[0] for line in run("sha256sum --check SHA256SUMS", cwd=DIST).splitlines()]
        self.assertCountEqual(checked + ["SHA256SUMS"], [file.name for file in DIST.iterdir()])

    def test_the_licences_cover_crates_and_the_c_libraries_in_them(self):
        text = (DIST / "LICENSES.txt").read_text()
        for piece in ["\nrustls 0.", "\naws-lc-sys 0.", "OpenSSL", "Daan Leijen", "package libc6"]:
            self.assertTrue(piece in text, piece)

    def test_it_has_no_programs_but_ours_and_runs_the_demo(self):
        root, details = image()
        programs = run(f"find {root} -path '*bin/*' -printf '%f\n'").split()
        self.assertTrue(programs and all(name.startswith("oblique") for name in programs), programs)
        self.assertEqual(run(f"find {root} -user {USER} -printf %P"), "var/lib/oblique")
        self.assertIn(ADDRESS, run(inside(details["Config"]["Cmd"], {"/var/lib/oblique": self.folder()})))

    def test_a_proxy_relays_from_it_and_the_health_check_follows_it(self):
        demo, endpoints = self.demo()
        files = self.certificate(self.folder())
        run(f"cp {demo}/ca.pem {files}")
        volumes = {"/var/lib/oblique": self.folder(), "/etc/oblique": files}
        check = inside(image()[1]["Healthcheck"]["Test"][1:], volumes)
        self.assertEqual(attempt(check).returncode, 1)

        (files / "proxy.toml").write_text(
            "https.listen = '127.0.0.1:8443'\ntls = {certificate = 'tls.crt', key = 'tls.key'}\n"
            f"targets = {{allow = '{endpoints['target'].split('/')[2]}', ca = 'ca.pem'}}\nlimits.max-lag = '1m'"
        )
        self.start(inside(["oblique-proxy", "--config", "/etc/oblique/proxy.toml"], volumes))
        eventually("health", lambda: attempt(check).returncode == 0)
        self.assertEqual((volumes["/var/lib/oblique"] / "proxy.sock").stat().st_uid, USER)
        (files / "both.pem").write_text((files / "tls.crt").read_text() + (files / "ca.pem").read_text())
        self.query(f"--ca {files}/both.pem --proxy https://localhost:8443 --target {endpoints['target']}")

        run(inside(["oblique", "ctl", "drain"], volumes))
        self.assertEqual(attempt(check).returncode, 1)
