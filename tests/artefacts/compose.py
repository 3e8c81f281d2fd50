"""The compose file. Its services are started one by one, as docker-compose has read them."""

import json
from pathlib import Path
from urllib.parse import quote

from kit import Test, artefact, attempt, eventually, get, inside, run, version


class Compose(Test):
    def setUp(self):
        folder = self.folder()
        run(f"tar -xf {artefact('oblique-compose-*')}", cwd=folder)
        config = run("docker-compose config --format json", cwd=folder / "oblique-compose")
        self.services = json.loads(config)["services"]

    def outside(self, service, path):
        """Returns the file that a service's volumes put at `path`."""
        [volume] = [it for it in self.services[service]["volumes"] if path.startswith(it["target"])]
        return Path(volume["source"] + path.removeprefix(volume["target"]))

    def test_prometheus_sees_the_demo_under_load(self):
        demo, load = self.services["demo"], self.services["load"]
        self.assertEqual(demo["image"], f"localhost/oblique:{version()}")
        volumes = {"/var/lib/oblique": self.folder()}
        self.start(inside(demo["command"], volumes))
        config = self.outside("prometheus", "/etc/prometheus/prometheus.yml")
        eventually("health", lambda: attempt(inside(demo["healthcheck"]["test"][1:], volumes)).returncode == 0)
        self.start(inside(load["command"], {}))
        self.start(f"prometheus --config.file {config} --storage.tsdb.path {self.folder()}")

        def series(query):
            status, body = get(f"http://127.0.0.1:9090/api/v1/query?query={quote(query)}")
            return json.loads(body)["data"]["result"] if status == 200 else []

        eventually("three daemons", lambda: len(series("oblique_ready == 1")) == 3)
        eventually("the load", lambda: series('sum(oblique_queries_total{job="oblique-target",rcode="NOERROR"}) > 9'))
        self.assertIn(b"ObliqueDown", get("http://127.0.0.1:9090/api/v1/rules")[1])

    def test_grafana_is_given_the_files_that_its_settings_name(self):
        provider = self.outside("grafana", "/etc/grafana/provisioning/dashboards/oblique.yml").read_text()
        home = self.services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
        self.assertIn(f"path: {Path(home).parent}\n", provider)
        self.assertTrue(self.outside("grafana", home).is_file())
