"""Runs: many cases on many toolchains, what is stored of them, and the tables made from that."""
