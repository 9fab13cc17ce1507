name: Nightly matrix

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  matrix:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      SDKDIFF_HOME: ${{ github.workspace }}/.sdkdiff-home
      ORT_DISABLE_TELEMETRY: "1"
    steps:
      - uses: actions/checkout@v4

      - uses: actions/setup-python@v5
        id: python
        with:
          python-version: "3.11"

      # For the Python 3.10 and .NET that nncase and acuity need.
      - uses: mamba-org/setup-micromamba@v2

      - name: Cache the SDK environments
        uses: actions/cache/restore@v4
        id: environments
        with:
          path: .sdkdiff-home/envs
          key: envs-${{ steps.python.outputs.python-version }}-${{ hashFiles('sdkdiff.toml', 'toolchains/**') }}

      - name: Restore past results and runs
        uses: actions/cache/restore@v4
        with:
          path: |
            .sdkdiff-home/cache
            reports/*-merge
          key: results-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: results-

      - name: Run the matrix
        run: make nightly

      - name: Write the summary and bundle what is new
        if: ${{ !cancelled() }}
        run: |
          latest=$(find reports -maxdepth 1 -name "$(date +%F)-*-merge" | sort | tail -n 1)
          cp -r "$latest" tonight
          cat tonight/report.md >> "$GITHUB_STEP_SUMMARY"
          { echo '## History'; echo '````'; .venv/bin/sdkdiff history reports; echo '````'; } >> "$GITHUB_STEP_SUMMARY"
          find reports -maxdepth 1 -name '*-merge' | sort | head -n -30 | xargs -r rm -r
          .venv/bin/python .github/bundle_new.py tonight

      - name: Upload the report and bundles
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: sdkdiff-nightly
          path: tonight

      # Saved in steps of their own, since a cache is otherwise dropped on the very nights that find something.
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.environments.outputs.cache-hit != 'true' }}
        with:
          path: .sdkdiff-home/envs
          key: ${{ steps.environments.outputs.cache-primary-key }}

      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: |
            .sdkdiff-home/cache
            reports/*-merge
          key: results-${{ github.run_id }}-${{ github.run_attempt }}

  # These install every real SDK, about 8 GB, and fetch the pretrained networks.
  slow-tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      ORT_DISABLE_TELEMETRY: "1"
    steps:
      - uses: actions/checkout@v4

      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - uses: mamba-org/setup-micromamba@v2

      - name: Run every test
        run: make test-all
