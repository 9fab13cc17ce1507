# Copy to .github/workflows/sdkdiff.yml, in a repository that has a sdkdiff.toml.
name: SDK upgrade

on:
  pull_request:
  # A pull request's cache serves only itself. That of the default branch serves them all, so name yours here.
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdkdiff:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true

      # Put the owner of your copy of sdkdiff here, and a commit in place of main.
      - uses: OWNER/sdkdiff/.github/actions/compare@main
        with:
          arguments: |
            --explain
