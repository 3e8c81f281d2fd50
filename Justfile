# List the recipes
help:
    @just --list

# Every test that needs only Rust
test:
    cargo test

# Tests against other people's programs, in a network namespace
interop *filter:
    tests/run-interop {{ filter }}

# The shipped units and packages under a systemd of their own; it needs root or sudo
systemd *filter:
    tests/run-systemd {{ filter }}

# The upgrade from the last release's .deb, in the same way
upgrade-from deb:
    cd {{ quote(invocation_directory()) }} && install -D -m 644 {{ quote(deb) }} {{ quote(justfile_directory() / ".build/earlier.deb") }}
    tests/run-systemd --ignored packages::

# The image, the chart and the compose file: from the debug programs, or from a folder such as .build/dist
artefacts *folder:
    tests/run-artefacts {{ folder }}

# Formatting and lints
lint:
    cargo fmt --check
    cargo clippy --all-targets -- -D warnings
    cargo clippy --test 'interop-*' --test systemd -- -D warnings
    cargo deny check licenses sources

# Install the peers (Debian), then run every check
ci:
    .ci/run

# Reproduce a file of CP-ABE vectors byte for byte
abe-vectors file:
    OBLIQUE_ABE_VECTORS="$(cd {{ quote(invocation_directory()) }} && realpath {{ quote(file) }})" cargo test --test interop-circl -- --nocapture vectors

# Beside the peers, on two cores; see docs/benchmarks.md for the sections
bench *sections:
    cargo bench --no-run --bench peers
    cd "${OBLIQUE_SHARED:-../shared}/abe-oracle" && go mod download
    cargo install --quiet --root .build/bench-tools doh-proxy --version 0.11.1
    PATH="$PWD/.build/bench-tools/bin:$PATH" tests/isolated cargo bench --offline --bench peers -- {{ sections }}

# Overload, abuse, outages and a ten-minute soak; see docs/stress.md for the sections
stress *sections:
    cargo bench --no-run --bench stress
    tests/isolated cargo bench --offline --bench stress -- {{ sections }}

# Fuzz each parser, or those named, with cargo-fuzz
fuzz seconds="300" *targets:
    .fuzz/run {{ seconds }} {{ targets }}

# Everything that a release ships, in .build/dist; see docs/install.md for what it needs
dist:
    rm -rf .build/dist
    packaging/programs
    packaging/static x86_64
    packaging/static aarch64
    packaging/dist .build/packaged .build/dist

# A small, statically linked stub for x86_64 or aarch64, in .build/dist
static machine=arch():
    packaging/static {{ machine }}

# The stub for Macs with Apple silicon, in .build/dist
macos:
    packaging/macos

# Replay a folder of Deckard scenarios against the resolver
scenarios dir:
    @OBLIQUE_SCENARIOS="$(cd {{ quote(invocation_directory()) }} && realpath {{ quote(dir) }})" cargo test --quiet --test interop-scenarios
