"""The static stubs. That of another machine runs under qemu-user-static."""

import platform

from kit import DIST, Test, run


class StaticStubs(Test):
    def check(self, machine):
        program = DIST / f"oblique-client-{machine}"
        folder, _ = self.demo()
        emulator = "" if machine == platform.machine() else f"qemu-{machine}-static"
        flags = f"--listen 127.0.0.1:53 --metrics 127.0.0.1:9530 --control-socket off --config {folder}/client.toml"
        stub = self.start(f"env STATE_DIRECTORY={self.folder()} {emulator} {program} {flags}")
        self.wait_for("http://127.0.0.1:9530/readyz", stub)
        self.query("--server 127.0.0.1")
        self.assertNotIn("INTERP", run(f"readelf --program-headers {program}"))
        self.assertLess(program.stat().st_size, 13_000_000)

    def test_x86_64(self):
        self.check("x86_64")

    def test_aarch64(self):
        self.check("aarch64")
