"""The artefacts in $OBLIQUE_DIST, and a way to run the image. `tests/run-artefacts` starts these tests."""

import atexit
import functools
import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
import urllib.error
import urllib.request
from pathlib import Path

DIST = Path(os.environ["OBLIQUE_DIST"])
PROJECT = Path(__file__).resolve().parents[2]
WORK = Path(tempfile.mkdtemp())
WORK.chmod(0o755)
atexit.register(shutil.rmtree, WORK)
PODMAN = f"podman --root {WORK}/storage --runroot {WORK}/run --storage-driver vfs --events-backend none"
USER = 65532
# What the demo's zone gives for www.oblique.test.
ADDRESS = "192.0.2.80"


def artefact(pattern):
    [file] = DIST.glob(pattern)
    return file


def attempt(line, **options):
    return subprocess.run(shlex.split(line), capture_output=True, text=True, timeout=120, check=False, **options)


def run(line, **options):
    """Returns the output of a command that must succeed."""
    done = attempt(line, **options)
    assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr}"
    return done.stdout.strip()


def eventually(what, condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)


def get(url):
    """Returns the status and the body. The status is 0 if nothing listens."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        return error.code, b""
    except OSError:
        return 0, b""


@functools.cache
def programs():
    """The tarball's programs, which ask from outside the containers."""
    run(f"tar -C {WORK} -xf {artefact('oblique-[0-9]*.tar.gz')} usr/bin/oblique")
    return WORK / "usr/bin"


def version():
    return run(f"{programs()}/oblique --version").split()[1]


@functools.cache
def image():
    """Loads the image, and returns its root and what podman says of it."""
    run(f"{PODMAN} load --input {artefact('oblique-image-*')}")
    name = f"localhost/oblique:{version()}"
    return run(f"{PODMAN} image mount {name}"), json.loads(run(f"{PODMAN} image inspect {name}"))[0]


def inside(command, volumes):
    """The command line that runs `command` in the image, with files mounted at their paths."""
    root, details = image()
    mounts = [f"{file}:{path}" for path, file in volumes.items()]
    user, environment = details["Config"]["User"], details["Config"]["Env"]
    contain = str(PROJECT / "tests/artefacts/contain")
    return shlex.join([contain, root, user, *mounts, "--", *environment, "--", *command])


class Test(unittest.TestCase):
    def folder(self):
        """A new folder that the image's user owns, as a volume is."""
        folder = Path(tempfile.mkdtemp(dir=WORK))
        os.chown(folder, USER, USER)
        return folder

    def start(self, line, **options):
        """Starts the first process of a namespace, which ends with the test and takes its children along."""
        if "/contain " not in line:
            line = f"unshare --pid --mount-proc --fork {line}"
        log = self.folder() / "log"
        with log.open("w") as file:
            process = subprocess.Popen(
                shlex.split(line), stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options
            )
        process.log = log
        self.addCleanup(end, process)
        return process

    def wait_for(self, url, process):
        def is_up():
            self.assertIsNone(process.poll(), process.log.read_text())
            return get(url)[0] == 200

        eventually(url, is_up)

    def demo(self):
        """Starts the demo outside the containers, and returns its folder and its endpoints."""
        folder = self.folder()
        self.start(f"{programs()}/oblique demo --dir {folder}")
        eventually("the demo", (folder / "endpoints.json").exists)
        return folder, json.loads((folder / "endpoints.json").read_text())

    def certificate(self, folder):
        """Writes `tls.crt` and `tls.key` for localhost. The certificate is its own authority."""
        run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost "
            "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false -keyout tls.key -out tls.crt",
            cwd=folder,
        )
        os.chown(folder / "tls.key", USER, USER)
        return folder

    def query(self, arguments):
        self.assertIn(ADDRESS, run(f"{programs()}/oblique query www.oblique.test {arguments}"))


def child(process):
    """Returns the id of a container's first process, as seen from outside."""
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


def end(process):
    """Waits until its children have gone too, since the next test needs their ports."""
    if process.poll() is None:
        os.kill(child(process), signal.SIGKILL)
        process.wait()
