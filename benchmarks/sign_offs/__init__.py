"""Upgrades of pretrained networks whose truth is known, signed off with `sdkdiff compare` as a user would."""
