# A GitHub Actions workflow. It times the models in models/ of a pull request against those of its base, on one machine,
# and puts the table on the run's summary page. Set the repository's variable INFERLAP_GIT_URL to inferlap's address.
# A test runs the step Compare; the whole has not been run on GitHub.
name: latency
on:
  pull_request:
    paths: ["models/**"]
permissions:
  contents: read
jobs:
  latency:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {path: new, lfs: true}
      - uses: actions/checkout@v4
        with: {path: old, lfs: true, ref: "${{ github.event.pull_request.base.sha }}"}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install "git+$INFERLAP_GIT_URL"
        env: {INFERLAP_GIT_URL: "${{ vars.INFERLAP_GIT_URL }}"}
      - name: Compare
        run: |
          status=0
          inferlap compare old/models new/models compare.margin=3% --markdown >> "$GITHUB_STEP_SUMMARY" || status=$?
          if [ $status -eq 3 ]; then echo "::warning::The latency check was inconclusive"; else exit $status; fi
