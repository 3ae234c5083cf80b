# Users get llama.cpp's newest release, so a change there should fail here first.
name: Newest llama.cpp

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python3 start.py --dev
      - id: engine
        name: Install the newest release
        run: |
          server=$(.venv/bin/python -m tests.support.newest_engine)
          echo "ELBOWROOM_TEST_ENGINE=$server" >>"$GITHUB_ENV"
      - name: Engine tests
        run: python3 start.py --test -m engine
      - name: Memory against real loads
        if: ${{ !cancelled() && steps.engine.outcome == 'success' }}
        run: .venv/bin/python -m tests.benchmarks.memory --check | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Model families against the source
        if: ${{ !cancelled() }}
        run: |
          git clone --depth 1 https://github.com/ggml-org/llama.cpp "$RUNNER_TEMP/llama.cpp"
          .venv/bin/python packaging/refresh_families.py --check "$RUNNER_TEMP/llama.cpp"
