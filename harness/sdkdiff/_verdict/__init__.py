"""Verdicts: the reference, the noise budget, and the status of one outcome."""
