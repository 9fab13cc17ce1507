"""Loads the stand-in's tools once in the worker, so that each call is only a fork."""

import sys
from pathlib import Path

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[4])]

if "_worker" in " ".join(sys.orig_argv):
    import forked
    import snpe_runtime  # noqa: F401

    forked.install()
