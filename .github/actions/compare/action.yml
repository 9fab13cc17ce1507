name: sdkdiff
description: Compare the SDK releases that sdkdiff.toml names on this repository's models, and fail on a new regression.

inputs:
  project:
    description: The project file.
    default: sdkdiff.toml
  arguments:
    description: More words for `sdkdiff matrix`, one a line, such as --explain or --timeout=900.
    default: ""
  artifact:
    description: The name under which the run folder is uploaded. Each use in one workflow needs its own.
    default: sdkdiff-report
  python-version:
    description: For sdkdiff itself. The job's own Python stays as it is.
    default: "3.11"

outputs:
  exit-code:
    description: 0 if nothing new is wrong, 1 for a new regression, and 2 if that cannot be told.
    value: ${{ steps.compare.outputs.exit-code }}
  report:
    description: The run folder, with report.html, junit.xml and the CSV tables.
    value: ${{ steps.compare.outputs.report }}

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      id: python
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - name: Install sdkdiff
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        checkout="$GITHUB_ACTION_PATH/../../.."
        "$PYTHON" -m venv "$RUNNER_TEMP/sdkdiff"
        "$RUNNER_TEMP/sdkdiff/bin/pip" install --quiet --constraint "$checkout/requirements.lock" "$checkout"

    - name: Restore the SDKs and their results
      uses: actions/cache/restore@v4
      id: cache
      with:
        path: ${{ runner.temp }}/sdkdiff-home
        key: sdkdiff-${{ inputs.artifact }}-${{ steps.python.outputs.python-version }}-${{ hashFiles(inputs.project) }}
        restore-keys: sdkdiff-${{ inputs.artifact }}-${{ steps.python.outputs.python-version }}-

    - name: Compare
      id: compare
      shell: bash
      env:
        PROJECT: ${{ inputs.project }}
        ARGUMENTS: ${{ inputs.arguments }}
        SDKDIFF_HOME: ${{ runner.temp }}/sdkdiff-home
      run: |
        mapfile -t words < <(grep . <<< "$ARGUMENTS")
        report=$(mktemp -d "$RUNNER_TEMP/sdkdiff-report.XXXXXX")
        code=0
        "$RUNNER_TEMP/sdkdiff/bin/sdkdiff" matrix --project "$PROJECT" --out "$report" "${words[@]}" || code=$?
        printf 'exit-code=%s\nreport=%s\n' "$code" "$report" >> "$GITHUB_OUTPUT"
        if [ -f "$report/report.md" ]; then
          cat "$report/report.md"
        else
          echo "# Cannot tell: sdkdiff exited $code without a report. The log says why."
        fi >> "$GITHUB_STEP_SUMMARY"
        exit "$code"

    - name: Upload the report
      uses: actions/upload-artifact@v4
      if: ${{ !cancelled() && steps.compare.outputs.report }}
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.compare.outputs.report }}

    # In a step of its own, since a cache is otherwise dropped by the very runs that find something.
    - name: Save the SDKs and their results
      uses: actions/cache/save@v4
      if: ${{ !cancelled() && steps.compare.outputs.report && steps.cache.outputs.cache-hit != 'true' }}
      with:
        path: ${{ runner.temp }}/sdkdiff-home
        key: ${{ steps.cache.outputs.cache-primary-key }}
