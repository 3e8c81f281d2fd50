name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    # The peers are Debian's, and the tests make namespaces and boot systemd. A release needs the C
    # library that it is built with, or a newer one.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    env:
      OBLIQUE_SHARED: .build/shared
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Require the public test files
        if: vars.TEST_FILES == ''
        run: echo "Set the variable TEST_FILES; see docs/contributing.md." && exit 1
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.TEST_FILES }}
          path: .build/shared
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: stable
          cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - name: Add what the image lacks
        run: |
          git config --global --add safe.directory "$PWD"
          rustup component add clippy rustfmt
          apt-get update && apt-get install -y python3-venv
      - run: .ci/run

      - name: Build and run the artefacts
        if: github.ref_type == 'tag'
        run: |
          apt-get install -y gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user-static
          rustup component add llvm-tools
          rustup target add aarch64-unknown-linux-gnu
          export PATH="$PWD/.build/tools/python/bin:$PATH:$PWD/.build/tools/conda/bin"
          just dist
          test "v$(.build/packaged/oblique --version | cut -d' ' -f2)" = "$GITHUB_REF_NAME"
          just artefacts .build/dist
      - uses: actions/upload-artifact@v4
        if: github.ref_type == 'tag'
        with:
          name: dist
          path: .build/dist
          include-hidden-files: true
          if-no-files-found: error

  # Only this job may write, and it runs none of the project's or its dependencies' code.
  release:
    needs: check
    if: github.ref_type == 'tag'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: gh release create "$GITHUB_REF_NAME" ./* --verify-tag --notes "Read CHANGELOG.md before you upgrade."
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
