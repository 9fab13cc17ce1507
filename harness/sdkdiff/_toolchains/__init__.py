"""Toolchains: a profile (data), a driver (how to call an SDK) and a host (where), and running cases on them."""
