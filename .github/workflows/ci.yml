name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-22.04 # TensorFlow 1.15 needs Python 3.7, which later images do not offer.
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The tests of earlier releases take them from the history.
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.7
            3.11
          cache: pip
          cache-dependency-path: requirements/tf*.txt
      - run: .ci/run
