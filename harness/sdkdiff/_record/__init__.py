"""`sdkdiff record`: from a run of the user's own command to case folders."""
