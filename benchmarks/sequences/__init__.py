"""Faults that show only over steps, and harmless upgrades, on speech and language models."""
