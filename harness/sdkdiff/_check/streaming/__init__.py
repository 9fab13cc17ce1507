"""A long set of samples: every one goes through every toolchain, in batches, and a chosen few are judged."""
