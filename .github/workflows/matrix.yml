name: matrix

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PIP_NO_CACHE_DIR: "1"

jobs:
  harness:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  catalog:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.9", "2.11", "2.13", "2.14", "2.16"]
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/compile-suite
          key: kernels-${{ matrix.torch }}-${{ matrix.shard }}-${{ github.sha }}
          restore-keys: kernels-${{ matrix.torch }}-${{ matrix.shard }}-
      - run: pip install tox
      - run: tox -e 'torch${{ matrix.torch }}-cpu-{eager,dynamo,aot,inductor,fake}' -- --shard ${{ matrix.shard }}/2
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.torch }}-${{ matrix.shard }}
          path: .tox/results/*.json
          include-hidden-files: true

  summary:
    needs: catalog
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          path: results
      - name: Merge the results, which needs no dependency
        run: python3 -m compile_suite report results/*/*.json --html report.html --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report.html
