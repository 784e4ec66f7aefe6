name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    # As root in Debian, .ci/run installs the Perl modules, Java and the browser that some tests need.
    container: python:${{ matrix.python }}-bookworm
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # These run on fairseq 0.12.2, on that with the start-up hook, and on fairseq-fixed.
        python: ["3.10", "3.11", "3.12"]
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
