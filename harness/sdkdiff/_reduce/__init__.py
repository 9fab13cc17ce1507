"""Shrinking a failing case. `Search` owns the best case so far; a pass is a function that proposes candidates to it.

A pass may propose anything: an invalid candidate is turned away before it costs a check. It must only propose cases
that are simpler than the best, so that repeating the passes ends, and it reads `search.best` afresh after each success.
"""
