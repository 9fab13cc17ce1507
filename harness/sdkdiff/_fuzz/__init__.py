"""Searching for faults with generated models. Toolchains are black boxes here: only their answers count."""
