# Finds out early when a new release of a dependency breaks onetree.
name: Newest dependencies

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Pin the newest versions in place of the locked ones
        run: rm requirements.lock tests/environments/*.lock tests/environments/js/package-lock.json && make lock
      - run: bash .ci/run
