# An advisory can appear on any day, with no change of ours.
name: Advisories

on:
  schedule:
    - cron: "23 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  advisories:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: cargo install --debug --locked cargo-deny
      - run: cargo deny check advisories
