"""The Helm chart: what it refuses, what the API server makes of it, and its pods, run from the image."""

import json
import os
import signal
from pathlib import Path

import yaml
from kit import (
    PROJECT,
    USER,
    WORK,
    Test,
    artefact,
    attempt,
    child,
    eventually,
    get,
    inside,
    programs,
    run,
    version,
)

NEEDED = {"role": "target", "image": {"repository": "example.net/oblique"}, "certificateSecret": "tls"}
FLEET = "keys = {store = '/var/lib/oblique/store', odoh = 'odoh', tls = 'tls'}\n"
ZONE = "resolver.zones = '/etc/oblique/secrets/extra/zone'\nlimits = {max-lag = '1m', client-rate = 500}\n"
EVERYTHING = {
    "replicas": 3,
    "sharedSecret": "shared",
    "secrets": ["extra"],
    "image": {"repository": "example.net/oblique", "pullSecrets": ["login"]},
    "config": "allow-clients = '192.0.2.0/24'",
    "service": {"plainDns": True},
    "persistence": {"enabled": False},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboards": True, "labels": {"release": "a"}},
}


def helm(command, values):
    file = WORK / "values.json"
    file.write_text(json.dumps(NEEDED | values))
    return f"helm {command} {artefact('oblique-chart-*')} --values {file}"


def render(values):
    """Returns the objects by their kind and name."""
    objects = filter(None, yaml.safe_load_all(run(helm("template dns", values))))
    return {(it["kind"], it["metadata"]["name"]): it for it in objects}


class Manifests(Test):
    def test_helm_lint_passes(self):
        run(f"helm lint {artefact('oblique-chart-*')}")
        run(helm("lint --strict", EVERYTHING))
        self.assertIn(f"appVersion: {version()}", run(f"helm show chart {artefact('oblique-chart-*')}"))

    def test_what_would_be_unsafe_or_lose_queries_is_refused(self):
        shared = {"replicas": 2, "sharedSecret": "shared"}
        for values, cause in [
            ({"role": ""}, "set role"),
            ({"replica": 2}, "replica"),
            ({"replicas": 2}, "their ODoH keys differ"),
            ({"replicas": 2, "fleetSecret": "fleet"}, "go together"),
            ({"persistence": {"enabled": False}}, "needs persistence"),
            (shared | {"config": "ech.public-name = 'a.example'"}, "keys.ech"),
            (shared | {"config": "pinned-key = true"}, "keys.pinned"),
            ({"service": {"externalTrafficPolicy": "Cluster"}}, "must be Local"),
            ({"service": {"plainDns": True}}, "needs allow-clients"),
            ({"config": "tokens = 'file'"}, "needs allow-clients"),
            ({"service": {"plainDns": True, "proxyProtocol": ["10.0.0.0/8"]}}, "would look private"),
            ({"config": "dns.listen = '[::]:53'"}, "the listener [dns]"),
            ({"config": "tls.key = 'key'"}, "tls.key, which the chart sets"),
            ({"config": "limits = "}, "not TOML"),
        ]:
            with self.subTest(values):
                done = attempt(helm("template dns", values))
                self.assertEqual(done.returncode, 1)
                self.assertIn(cause, done.stderr)

    def test_the_alerts_and_dashboards_are_those_of_the_project(self):
        objects = render(EVERYTHING)
        alerts = yaml.safe_load((PROJECT / "configs/prometheus/alerts.yml").read_text())
        self.assertEqual(objects["PrometheusRule", "oblique-dns"]["spec"], alerts)
        files = (PROJECT / "configs/grafana/dashboards").iterdir()
        dashboards = {f"oblique-{file.name}": file.read_text() for file in files}
        self.assertEqual(objects["ConfigMap", "oblique-dns-dashboards"]["data"], dashboards)

    def test_the_api_server_takes_them_under_its_strictest_policy(self):
        folder = self.certificate(self.folder())
        (folder / "tokens").write_text("token,test,test,system:masters\n")
        self.start("etcd --unsafe-no-fsync", cwd=folder)
        self.start(
            "kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --token-auth-file tokens "
            "--advertise-address 192.0.2.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 "
            "--tls-cert-file tls.crt --tls-private-key-file tls.key --service-account-issuer test "
            "--service-account-key-file tls.crt --service-account-signing-key-file tls.key",
            cwd=folder,
        )
        kubectl = (
            f"kubectl --server https://localhost:6443 --token token --certificate-authority {folder}/tls.crt "
            f"--cache-dir {folder} --namespace dns --warnings-as-errors"
        )
        eventually("the API server", lambda: attempt(f"{kubectl} get --raw /readyz").returncode == 0)
        run(f"{kubectl} create namespace dns")
        run(f"{kubectl} label namespace dns pod-security.kubernetes.io/warn=restricted")
        for kind in ["ServiceMonitor", "PrometheusRule"]:
            run(f"{kubectl} create -f -", input=json.dumps(definition(kind)))
        run(f"{kubectl} wait --for condition=established --all customresourcedefinitions")

        for number, values in enumerate(
            [
                {},
                EVERYTHING,
                {"replicas": 2, "fleetSecret": "fleet", "config": FLEET, "service": {"type": "ClusterIP"}},
                {"role": "proxy", "replicas": 2, "service": {"type": "NodePort", "proxyProtocol": ["10.0.0.0/8"]}},
            ]
        ):
            run(f"{kubectl} create --validate=strict -f -", input=run(helm(f"template n{number}", values)))
        policy = run(f"{kubectl} get service oblique-n0 -o jsonpath={{.spec.externalTrafficPolicy}}")
        self.assertEqual(policy, "Local")


def definition(kind):
    """Stands in for a definition of the Prometheus operator, but takes any fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


class Pods(Test):
    def setUp(self):
        self.tls = self.certificate(self.folder())
        self.secrets = {"tls": self.tls, "extra": self.folder()}
        run(f"cp {PROJECT}/src/demo/oblique.test.zone {self.secrets['extra']}/zone")

    def test_a_target_serves_renews_its_certificate_and_drains(self):
        values = {
            "config": ZONE,
            "secrets": ["extra"],
            "service": {"plainDns": True, "type": "ClusterIP"},
            "drain": {"beforeStopSeconds": 60},
        }
        pod = Pod(self, values)
        ways = ["--target https://", "--server h3://", "--server tls://", "--server quic://"]
        for way in ways:
            self.query(f"--ca {self.tls}/tls.crt {way}localhost")
        self.query("--server 127.0.0.1")

        renewed = self.certificate(self.folder())
        project(renewed, pod.volumes["certificate"])
        ask = f"{programs()}/oblique query www.oblique.test --ca {renewed}/tls.crt --server tls://localhost"
        eventually("the new certificate", lambda: attempt(ask).returncode == 0)

        pod.signal(signal.SIGTERM)
        eventually("the drain", lambda: get(pod.probe("readinessProbe"))[0] == 503)
        self.assertEqual(get(pod.probe("livenessProbe"))[0], 200)
        run(ask)
        self.assertGreater(pod.spec["terminationGracePeriodSeconds"], 65)

    def test_targets_with_a_shared_secret_have_one_key(self):
        self.secrets["shared"] = self.folder()
        (self.secrets["shared"] / "secret").write_text(run("openssl rand -base64 32"))
        self.assert_one_key({"sharedSecret": "shared", "config": ZONE})

    def test_targets_of_a_fleet_have_one_key(self):
        fleet = self.folder()
        for command in [
            "init --min-sites 1",
            "issue oblique-dns-0 region=EU",
            "issue oblique-dns-1 region=EU",
            "generate odoh --kind odoh --preset eu",
            f"import tls --file {self.tls}/tls.key --preset eu",
        ]:
            run(f"{programs()}/oblique keys {command}", cwd=fleet)
        self.secrets["fleet"] = fleet
        self.assert_one_key({"fleetSecret": "fleet", "config": FLEET + ZONE}, store=fleet / "store")

    def assert_one_key(self, values, **options):
        keys = []
        for number in range(2):
            pod = Pod(self, values | {"replicas": 2, "secrets": ["extra"]}, number, **options)
            self.query(f"--ca {self.tls}/tls.crt --target https://localhost")
            url = "https://localhost/.well-known/odohconfigs"
            run(f"curl -fsS --noproxy * --cacert tls.crt -o key {url}", cwd=self.tls)
            keys.append((self.tls / "key").read_bytes())
            pod.signal(signal.SIGINT)
            self.assertEqual(pod.process.wait(60), 0)
        self.assertEqual(keys[0], keys[1])

    def test_a_proxy_takes_the_clients_address_from_its_balancer(self):
        config = "limits = {max-lag = '1m', deny = '127.0.0.7'}"
        Pod(self, {"role": "proxy", "config": config, "service": {"proxyProtocol": ["127.0.0.0/8"]}})
        curl = f"curl -4 --noproxy * --cacert {self.tls}/tls.crt -w %{{http_code}} -o /dev/null https://localhost/proxy"
        self.assertEqual(attempt(f"{curl} --haproxy-protocol").stdout, "400")
        self.assertNotEqual(attempt(f"{curl} --haproxy-protocol --interface 127.0.0.7").stdout, "400")
        self.assertEqual(attempt(curl).stdout, "000")


class Pod:
    """Does for the rendered pod what a kubelet would, and waits until it is ready."""

    def __init__(self, test, values, number=0, store=None):
        objects = render(values)
        self.spec = objects["StatefulSet", "oblique-dns"]["spec"]["template"]["spec"]
        [self.container] = self.spec["containers"]
        for sysctl in self.spec["securityContext"]["sysctls"]:
            Path("/proc/sys", *sysctl["name"].split(".")).write_text(sysctl["value"])

        self.volumes = {mount["name"]: test.folder() for mount in self.container["volumeMounts"]}
        for volume in self.spec["volumes"]:
            folder = self.volumes[volume["name"]]
            if "secret" in volume:
                project(test.secrets[volume["secret"]["secretName"]], folder, volume["secret"]["defaultMode"])
            else:
                for name, text in objects["ConfigMap", volume["configMap"]["name"]]["data"].items():
                    (folder / name).write_text(text)
        if store:
            run(f"cp -r {store} {self.volumes['state']}")
            run(f"chown -R {USER} {self.volumes['state']}")

        mounts = {}
        for mount in self.container["volumeMounts"]:
            below = mount.get("subPathExpr", "").replace("$(POD)", f"oblique-dns-{number}")
            mounts[mount["mountPath"]] = (self.volumes[mount["name"]] / below).resolve()
        self.process = test.start(inside(self.container["command"], mounts))
        for probe in ["startupProbe", "readinessProbe"]:
            test.wait_for(self.probe(probe), self.process)

    def probe(self, kind):
        probe = self.container[kind]["httpGet"]
        [port] = [it["containerPort"] for it in self.container["ports"] if it["name"] == probe["port"]]
        return f"http://127.0.0.1:{port}{probe['path']}"

    def signal(self, number):
        os.kill(child(self.process), number)


def project(secret, volume, mode=0o440):
    """Puts a Secret's files into a volume as a kubelet does: behind one link, which it replaces."""
    version = volume / f"..{secret.name}"
    for file in filter(Path.is_file, secret.iterdir()):
        run(f"install -D -m {mode:o} -g {USER} -t {version} {file}")
        if not (volume / file.name).is_symlink():
            (volume / file.name).symlink_to(f"..data/{file.name}")
    (volume / "..next").symlink_to(version.name)
    (volume / "..next").rename(volume / "..data")
