"""The `sdkdiff` command. Modules here import the rest of sdkdiff inside functions, so that `--help` is quick."""
