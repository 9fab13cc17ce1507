"""What `sdkdiff record` runs inside the user's own Python: one recorder for each SDK, which watches its API."""
