"""Reproducers for vendors: making one that gives nothing of the user's away, and replaying one from a stranger."""
