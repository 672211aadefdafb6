name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    # .ci/run installs Debian's packages, as root. Ubuntu has Chromium only as a snap.
    container:
      image: python:${{ matrix.python }}-bookworm
      # The fault tests leave orphans to be reaped, and run a server as another user.
      options: --init --cap-add DAC_READ_SEARCH
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          generate-run-shell: false
      - run: .ci/run
