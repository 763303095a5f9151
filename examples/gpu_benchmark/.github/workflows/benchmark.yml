# The runner has a GPU, and an environment with torch and this plugin. Record its baselines once
# with --torch-update-perf, and commit .torch-perf-baselines.json.
name: benchmark
on: pull_request
permissions:
  contents: read
concurrency: gpu-benchmark
jobs:
  benchmark:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - run: >-
          pytest --torch-device=cuda --torch-perf-strict --torch-github-annotations
          --torch-benchmark-markdown="$GITHUB_STEP_SUMMARY" --torch-failure-artifacts=plots
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          path: plots
