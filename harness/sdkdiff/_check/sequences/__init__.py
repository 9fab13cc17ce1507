"""Judging a model over the steps of its sequences, with each side carrying its own state."""
