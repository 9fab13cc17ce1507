"""Emulated toolchains: one fixed-point engine, which a family sets up with a scheme, placement rules and errata."""
